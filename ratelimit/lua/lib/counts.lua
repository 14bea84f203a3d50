-- A count is a key under a limit. Every algorithm offers:
--
--   load(count)                             set count.used; false if the call must be repeated
--   wait(count, cost)                       microseconds until a cost within the capacity fits
--   charge(count, id, cost)
--   amend(count, id, at, old, new)          change the cost of the hit made at `at`
--   limit_of(key)                           the amount and capacity of the latest hit

local others

-- Nil for the kind 'ban'.
local function algorithm_of(kind)
  if kind == 'log' or kind == 'slots' then return log end
  others = others or kind ~= 'ban' and constant_memory()
  return others and others[kind] or nil
end

-- By spec. Every hit looks at the bans, so that one is read in advance.
local limits = { ['ban 0 0 0 '] = { group = '' } }

-- `spec` is `kind amount capacity window group`. The group is '' or the name of a shadow rule.
local function limit_from(spec)
  local kind, amount, capacity, window, group = string.match(spec, '(%l+) (%d+) (%d+) (%d+) (.*)')
  limits[spec] = {
    algorithm = algorithm_of(kind),
    amount = tonumber(amount),
    capacity = tonumber(capacity),
    window = tonumber(window),
    group = group,
    suffix = '/' .. amount,
  }
  return limits[spec]
end

local function new_count(key, limit)
  return { key = key, limit = limit, used = 0, extra = 0, expired = 0, oldest = false }
end

-- What remains, and the wait until there is more.
local function standing(count)
  local limit = count.limit
  local remaining = floor(limit.capacity - count.used + 1e-9)
  if remaining < 0 then remaining = 0 end
  if remaining >= limit.capacity then return remaining, 0 end
  return remaining, limit.algorithm.wait(count, remaining + 1)
end
