-- Read a log whose members may cost more than 1, as dear hits and packs do.
-- sliding_window.lua has the log's format, and packs.lua that of a pack.

local MAX_WALK = 4000 -- members read to work out one wait

local function costs_library(log)
  local function is_pack(member)
    return string.byte(member) <= 35 -- '!' or '#'
  end

  local function cost_of(member)
    if not string.find(member, '*', 1, true) then return 1 end -- The pattern is much slower.
    return string.match(member, '%*(%d+)$', -17) + 0
  end

  -- Finds a pack's first hit that expires after `time` and brings the cost so far to `total`.
  -- Gives its expiry and the cost before it. Adds each hit that it reads to `list`, if given one.
  local function search(pack, score, time, total, list)
    local bytes = { string.byte(pack, 1, -1) }
    local cost_width, last = bytes[2] % 8, #bytes
    local time_width, at, before = (bytes[2] - cost_width) / 8, 5, 0
    while bytes[last] ~= 42 do last = last - 1 end -- '*'
    while true do
      local is_last, earlier, cost = at + cost_width >= last, 0, cost_width == 0 and 1 or 0
      for _ = 1, is_last and 0 or time_width do earlier, at = earlier * 256 + bytes[at], at + 1 end
      for _ = 1, cost_width do cost, at = cost * 256 + bytes[at], at + 1 end
      if list then list[#list + 1] = { score - earlier, cost } end
      if is_last or score - earlier > time and before + cost >= total then
        return score - earlier, before
      end
      before = before + cost
    end
  end

  local function set_extra(count, extra)
    call('ZADD', count.key, '-' .. digits(1 + extra), '+')
    if extra == 0 then call('ZREM', count.key, '+') end
    count.extra = extra
  end

  -- Loads a log that has the member '+'. Dear members are added up as they leave, so they are
  -- trimmed at once. Only the first that is left can be a pack of which some hits have expired.
  local function weigh(count)
    local key = count.key
    local head = call('ZRANGE', key, '1', '1', 'WITHSCORES')
    count.oldest = head[1] ~= nil and head[2] + 0
    if count.oldest and count.oldest <= now then
      count.expired = call('ZCOUNT', key, '0', digits(now))
      local extra = count.extra
      for _, member in ipairs(call('ZRANGE', key, 1, math.min(count.expired, MAX_TRIM))) do
        extra = extra - (cost_of(member) - 1)
      end
      set_extra(count, extra)
      log.trim(count)
      if extra > 0 and count.expired > 0 then return false end
      head = extra > 0 and call('ZRANGE', key, '1', '1', 'WITHSCORES') or {}
      count.oldest = head[1] ~= nil and head[2] + 0
    end
    if head[1] and is_pack(head[1]) then
      count.oldest, count.gone = search(head[1], count.oldest, now, 0)
    end
    count.used = count.members - count.expired + count.extra - count.gone
    return true
  end

  -- When so much of the cost that counts now will have expired, and how many members were read.
  local function expiry_of(count, over)
    local walked, page, members = 0, 4, count.members - count.expired
    local first = count.expired + 1
    over = over + count.gone
    while walked < math.min(members, MAX_WALK) do
      local from = first + walked
      for _, member in ipairs(call('ZRANGE', count.key, from, from + page - 1)) do
        walked = walked + 1
        if cost_of(member) >= over then
          local score = call('ZSCORE', count.key, member) + 0
          return is_pack(member) and search(member, score, 0, over) or score, walked
        end
        over = over - cost_of(member)
      end
      if from + page >= first + members then break end
      page = math.min(page * 4, 500)
    end
    -- Past MAX_WALK, each further member is taken to cost 1, so the wait is never too short.
    local rank = first + math.min(walked + over, members) - 1
    return call('ZRANGE', count.key, rank, rank, 'WITHSCORES')[2] + 0, walked
  end

  return {
    is_pack = is_pack, cost_of = cost_of, search = search, set_extra = set_extra, weigh = weigh,
    expiry_of = expiry_of,
  }
end
