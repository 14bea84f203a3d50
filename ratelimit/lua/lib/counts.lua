-- A count is a limit, with the state of one key under it. The calls of a batch use it in turn.
-- Every algorithm offers:
--
--   load(count, key)          set count.used; false if the call must be repeated
--   wait(count, cost)         microseconds until a cost fits, which does not yet but can
--   charge(count, id, cost, expiry)   the expiry is for a log, and may be left out
--
-- Those of constant_memory.lua also offer `amend`. The log's is in log_amend.lua.

local algorithm_of

-- `spec` is `kind amount capacity window`. A quota's goes on with the bounds of three periods.
local function count_from(spec)
  local kind, amount, capacity, window, bounds = string.match(spec, '(%l+) (%d+) (%d+) (%d+)(.*)')
  window, capacity = window + 0, capacity + 0
  if kind == 'log' or kind == 'slots' then
    return {
      algorithm = log, kind = kind, amount = amount, capacity = capacity, window = window,
      expiry = digits(now + window), ttl = digits(ttl_until(now + window + MAX_MARGIN)),
      key = '', used = 0, members = 0, extra = 0, expired = 0, gone = 0, oldest = false,
      check = false, at = 0,
    }
  end
  algorithm_of = algorithm_of or constant_memory()
  return {
    algorithm = algorithm_of(kind), kind = kind, amount = amount, capacity = capacity,
    window = window, bounds = bounds, key = '', used = 0, stamp = 0, current = 0, previous = 0,
    generation = 0, check = false, at = 0,
  }
end

-- Microseconds until a cost fits, once the cost of those who wait `ahead` has been served.
local function wait_in_line(count, ahead, cost)
  local capacity, rounds = count.capacity, 0
  if cost > capacity or capacity == 0 then return cost > 0 and FOREVER or 0 end
  if ahead > 0 then
    rounds = math.floor((ahead + cost - 1) / capacity)
    cost = ahead + cost - rounds * capacity
  end
  local wait = count.used + cost > capacity and count.algorithm.wait(count, cost) or 0
  local in_line = math.min(rounds * count.window * capacity / count.amount, 1e15)
  return wait + math.max(0, math.ceil(in_line - 0.01))
end

-- What remains, which is below 0 after an overdraft, and the wait until there is more.
local function standing(count)
  local free = count.capacity - count.used + 1e-9
  local remaining = free - free % 1
  if remaining >= count.capacity or count.capacity == 0 then return remaining, 0 end
  return remaining, count.algorithm.wait(count, remaining > 0 and remaining + 1 or 1)
end
