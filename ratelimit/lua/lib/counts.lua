-- A count is a limit, with the state of one key under it. The calls of a batch use it in turn.
-- Every algorithm offers:
--
--   load(count, key)          set count.used; false if the call must be repeated
--   wait(count, cost)         microseconds until a cost fits, which does not yet but can
--   charge(count, id, cost)
--
-- Those of constant_memory.lua also offer `amend`. The log's is in ../amend.lua.

local others

-- `spec` is `kind amount capacity window group`. The group is '' or the name of a shadow rule.
local function count_from(spec)
  local kind, amount, capacity, window, group = string.match(spec, '(%l+) (%d+) (%d+) (%d+) (.*)')
  local algorithm = log
  if kind ~= 'log' and kind ~= 'slots' then
    others = others or constant_memory()
    algorithm = others[kind] -- none for 'ban'
  end
  window = tonumber(window)
  return {
    algorithm = algorithm, amount = amount, capacity = tonumber(capacity), window = window,
    group = group, key = '', used = 0,
    -- The rest is for a log.
    expiry = digits(now + window), ttl = digits(ttl_until(now + window)),
    extra = 0, expired = 0, oldest = false,
  }
end

-- What remains, and the wait until there is more.
local function standing(count)
  local free = count.capacity - count.used + 1e-9
  local remaining = free > 0 and free - free % 1 or 0
  if remaining >= count.capacity then return remaining, 0 end
  return remaining, count.algorithm.wait(count, remaining + 1)
end
