-- The algorithms that keep a few numbers, as the string
-- `stamp current previous generation amount capacity`. Releases before 0.2 write no generation.
-- stores/algorithms.py does the same sums in the same order, so that both round alike.
--
-- `constant_memory()` gives a function that makes the algorithm of a kind.

local function constant_memory()
  local MAX_WAIT = 1e15
  local ceil, max, min = math.ceil, math.max, math.min

  local function whole(wait)
    return max(0, ceil(min(wait, MAX_WAIT) - 0.01))
  end

  local function read(count, key)
    local state = call('GET', key) or ''
    count.key, count.generation = key, tonumber(string.match(state, '^%S+ %S+ %S+ (%d+) %S+ ')) or 0
    return string.match(state, '(%S+) (%S+) (%S+)')
  end

  local function write(count, expiry)
    local current = count.current
    current = current % 1 == 0 and digits(current) or string.format('%.17g', current)
    local state = digits(count.stamp) .. ' ' .. current .. ' ' .. digits(count.previous) .. ' '
      .. digits(count.generation) .. ' ' .. count.amount .. ' ' .. digits(count.capacity)
    call('SET', count.key, state, 'PX', digits(ttl_until(expiry)))
  end

  -- After the clock has stepped back, the count starts again from now with what it held.
  local function rewind(count, stamp)
    count.stamp = stamp
    count.algorithm.change(count, stamp, 0, 0)
  end

  -- Token bucket: `current` is how many tokens were out at `stamp`.
  local function bucket(algorithm)
    function algorithm.load(count, key)
      local stamp, current = read(count, key)
      stamp = tonumber(stamp) or now
      local refilled = max(0, now - stamp) * count.amount / count.window
      count.stamp, count.previous = max(stamp, now), 0
      count.current = max(0, (tonumber(current) or 0) - refilled)
      count.used = count.current
      if stamp > now + MAX_MARGIN then rewind(count, now) end
      return true
    end

    function algorithm.wait(count, cost)
      local over = count.current + cost - count.capacity
      local wait = whole(over * count.window / max(1, tonumber(count.amount)))
      return wait > 0 and wait + count.stamp - now or 0
    end

    function algorithm.change(count, at, old, new)
      local change = new - old
      if change < 0 then
        -- What may have refilled since cannot be given back a second time.
        change = -min(-change, max(0, old - max(0, now - at) * count.amount / count.window))
      end
      count.current = max(0, count.current + change)
      count.used = count.current
      local full_in = whole(count.current * count.window / max(1, tonumber(count.amount)))
      write(count, count.stamp + full_in)
    end
  end

  -- Sliding counter and fixed window: `stamp` is the start of the current window.

  local function load_windows(count, key)
    local window = count.window
    local stamp, current, previous = read(count, key)
    stamp = tonumber(stamp) or 0
    count.stamp, count.current, count.previous = max(stamp, now - math.fmod(now, window)), 0, 0
    if stamp == count.stamp then
      count.current, count.previous = tonumber(current) or 0, tonumber(previous) or 0
    elseif stamp + window == count.stamp then
      count.previous = tonumber(current) or 0
    end
    if stamp > now + MAX_MARGIN then rewind(count, now - math.fmod(now, window)) end
  end

  local function counter(algorithm)
    local function weigh(count)
      local window = count.window
      count.used = count.previous * min(window, count.stamp + window - now) / window + count.current
    end

    function algorithm.load(count, key)
      load_windows(count, key)
      weigh(count)
      return true
    end

    function algorithm.wait(count, cost)
      local window, room = count.window, count.capacity - cost
      local left = count.stamp + window - now
      if count.current <= room then
        return whole(left - (room - count.current) * window / count.previous)
      end
      return whole(left + window - room * window / count.current)
    end

    function algorithm.change(count, at, old, new)
      local window = count.window
      if at >= count.stamp then
        count.current = max(0, count.current + new - old)
      elseif at >= count.stamp - window then
        count.previous = max(0, count.previous + new - old)
      end
      weigh(count)
      write(count, count.stamp + 2 * window)
    end
  end

  local function fixed(algorithm)
    function algorithm.load(count, key)
      load_windows(count, key)
      count.used = count.current
      return true
    end

    function algorithm.wait(count)
      return count.stamp + count.window - now
    end

    function algorithm.change(count, at, old, new)
      if at >= count.stamp then count.current = max(0, count.current + new - old) end
      count.used = count.current
      write(count, count.stamp + count.window)
    end
  end

  -- Quota: `stamp` is the start of the current period, and `previous` its end.
  local function quota(algorithm)
    function algorithm.load(count, key)
      local stamp, current, ends = read(count, key)
      stamp, ends = tonumber(stamp) or 0, tonumber(ends) or 0
      local start, following = 0, nil -- An operator gives no bounds.
      for bound in string.gmatch(count.bounds, '%d+') do
        bound = tonumber(bound)
        start, following = following or bound, bound
        if following > now then break end
      end
      local renewed = start > stamp or now >= ends
      count.stamp, count.current = renewed and start or stamp, renewed and 0 or tonumber(current)
      count.previous, count.used = following or ends, count.current
      return true
    end

    function algorithm.wait(count)
      return max(1, count.previous - now)
    end

    function algorithm.change(count, at, old, new)
      if at >= count.stamp then count.current = max(0, count.current + new - old) end
      count.used = count.current
      write(count, max(now, count.previous))
    end
  end

  -- The generation comes from the time and id of the hit that found the count empty. A refund that
  -- names another is for a hit from before a reset.

  local ID_PARTS, BY_TIME = 1024, 1

  local function amend(count, id, at, old, new, generation)
    local part = tonumber(string.sub(id, -3), 16) % ID_PARTS
    if new > old and (count.used <= 0 or count.generation == 0) then
      count.generation = math.floor(now / 1000) * ID_PARTS + part
    end
    local current = count.generation
    local holds = generation == 0 or generation == current
    if generation == BY_TIME then
      holds = math.floor(at / 1000) >= math.floor(current / ID_PARTS) or current % ID_PARTS == part
    end
    if old == 0 or holds then count.algorithm.change(count, at, old, new) end
  end

  local function charge(count, id, cost)
    amend(count, id, count.stamp, 0, cost, 0)
  end

  local definitions = { bucket = bucket, counter = counter, fixed = fixed, quota = quota }
  return function(kind)
    local algorithm = { amend = amend, charge = charge }
    definitions[kind](algorithm)
    return algorithm
  end
end
