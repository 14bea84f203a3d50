-- The exact log: a sorted set with one member per hit, scored by the time it stops counting.
--
-- A member is `id/amount`, and `*cost` unless the cost is 1. It is the hit's receipt. While any
-- member costs more than 1, the member '+' comes first, scored -1 - (total cost - members).
--
-- The first write is always a ZADD, which Redis refuses at maxmemory. After a removal, it would
-- let the rest of the script grow past it.

local MAX_TRIM = 1000 -- entries removed by one hit
local MAX_WALK = 4000 -- entries added up to find one wait

local function member_of(count, id, cost)
  local member = id .. count.limit.suffix
  return cost == 1 and member or string.format('%s*%.0f', member, cost)
end

local function cost_of(member)
  return tonumber(string.match(member, '%*(%d+)$')) or 1
end

local function expiry_at(count, rank)
  return tonumber(call('ZRANGE', count.key, rank, rank, 'WITHSCORES')[2])
end

local function set_extra(count, extra)
  call('ZADD', count.key, -1 - extra, '+')
  if extra == 0 then call('ZREM', count.key, '+') end
  count.extra = extra
end

local function trim(count)
  local entries, first = min(count.expired, MAX_TRIM), count.extra > 0 and 1 or 0
  if entries == count.expired then
    call('ZREMRANGEBYSCORE', count.key, 0, now)
  else
    call('ZREMRANGEBYRANK', count.key, first, first + entries - 1)
  end
  count.expired, work = count.expired - entries, work + entries
end

-- Returns false if there is too much to trim at once, and the call must be made again.
local function log_load(count)
  local key = count.key
  local first = tonumber(call('ZRANGE', key, '0', '0', 'WITHSCORES')[2])
  if not first then return true end
  count.used = call('ZCARD', key)
  if first > now then
    count.oldest = first
    return true
  end

  -- Entries of cost 1 need only be counted. Dearer ones are added up as they leave.
  count.expired = call('ZCOUNT', key, '0', now)
  count.used = count.used - count.expired
  if first < 0 then
    count.extra = -1 - first
    if count.expired > 0 then
      local extra = count.extra
      for _, member in ipairs(call('ZRANGE', key, 1, min(count.expired, MAX_TRIM))) do
        extra = extra - (cost_of(member) - 1)
      end
      set_extra(count, extra)
      trim(count)
    end
    count.used = count.used - 1 + count.extra
  end
  return count.extra == 0 or count.expired == 0
end

local function log_wait(count, cost)
  local over = count.used + cost - count.limit.capacity
  if over <= 0 then return 0 end
  if over == 1 and count.oldest then return count.oldest - now end
  if count.extra == 0 then return expiry_at(count, count.expired + over - 1) - now end

  local walked, page, entries = 0, 4, count.used - count.extra
  while over > 0 and walked < min(entries, MAX_WALK) do
    local from = count.expired + walked + 1
    local members = call('ZRANGE', count.key, from, from + page - 1)
    for _, member in ipairs(members) do
      walked, over = walked + 1, over - cost_of(member)
      if over <= 0 then break end
    end
    if #members < page then break end
    page = min(page * 4, 500)
  end
  work = work + walked
  -- Past MAX_WALK, each further entry is taken to cost 1, so the wait is never too short.
  return expiry_at(count, count.expired + min(walked + max(over, 0), entries)) - now
end

local function insert(count, member, cost, expiry)
  if call('ZADD', count.key, 'NX', expiry, member) == 0 then return end
  if cost > 1 then set_extra(count, count.extra + cost - 1) end
  call('PEXPIRE', count.key, ttl_until(now + count.limit.window))
  if count.used == 0 then count.oldest = expiry end
  count.used = count.used + cost
end

local function log_charge(count, id, cost)
  insert(count, member_of(count, id, cost), cost, now + count.limit.window)
  if count.expired > 0 then trim(count) end
end

local function log_holds(count, id, cost)
  return call('ZSCORE', count.key, member_of(count, id, cost))
end

local function log_amend(count, id, at, old, new)
  local expiry = at + count.limit.window
  if old > 0 then expiry = tonumber(log_holds(count, id, old)) end
  if not expiry or expiry <= now then return end
  if new > 0 then insert(count, member_of(count, id, new), new, expiry) end
  if old > 0 then
    -- Rewriting the entry first keeps a ZADD as the first write.
    call('ZADD', count.key, expiry, member_of(count, id, old))
    if old > 1 then set_extra(count, count.extra - (old - 1)) end
    call('ZREM', count.key, member_of(count, id, old))
  end
end

local function log_limit_of(key)
  local amount = string.match(call('ZRANGE', key, -1, -1)[1] or '', '/(%d+)')
  return amount, amount
end

local log = {
  load = log_load,
  wait = log_wait,
  charge = log_charge,
  amend = log_amend,
  holds = log_holds,
  limit_of = log_limit_of,
}
