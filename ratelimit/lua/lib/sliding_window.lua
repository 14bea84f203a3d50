-- The exact log: a sorted set of hits, each scored by the time at which it stops counting.
--
-- A hit's member is `ID/AMOUNT`, then `*COST` unless it costs 1. If it starts with 'p', it may be
-- packed with others once it is old: see packs.lua. While any member costs more than 1, the member
-- '+' comes first, scored -1 - (total cost - members).
--
-- The first write is always a ZADD, which Redis refuses at maxmemory. After a removal, it would
-- let the rest of the script grow past it.
--
-- uses: log_costs packs

local MAX_TRIM = 1000 -- members removed by one hit

local log = { -- sized for all that it will hold
  costs = false, packs = false, member_of = false, trim = false, load = false, wait = false,
  charge = false, loaded_costs = false,
}

function log.costs()
  log.loaded_costs = log.loaded_costs or costs_library(log)
  return log.loaded_costs
end

function log.packs()
  return packs_library(log.costs())
end

function log.member_of(count, id, cost)
  if cost == 1 then return id .. '/' .. count.amount end
  return id .. '/' .. count.amount .. '*' .. digits(cost)
end

function log.trim(count)
  local members = count.expired
  if members <= MAX_TRIM then
    call('ZREMRANGEBYSCORE', count.key, '0', digits(now))
  else
    local first = count.extra > 0 and 1 or 0
    members = call('ZREMRANGEBYRANK', count.key, first, first + MAX_TRIM - 1)
  end
  count.expired, count.members = count.expired - members, count.members - members
  work = work + members
end

-- Returns false if there is too much to trim at once, and the call must be made again.
-- `members` leaves out '+', and `gone` is the cost that has expired within the first pack.
function log.load(count, key)
  local members = call('ZCARD', key)
  local first = members > 0 and call('ZRANGE', key, '0', '0', 'WITHSCORES')[2] + 0 or FOREVER
  count.key, count.members, count.used = key, members, members
  count.extra, count.expired, count.gone = 0, 0, 0
  count.oldest = members > 0 and first > now and first
  if first < 0 then
    count.extra, count.members = -1 - first, members - 1
    return log.costs().weigh(count)
  elseif first <= now then -- Each costs 1, so those that have expired need only be counted.
    count.expired = call('ZCOUNT', key, '0', digits(now))
    count.used = members - count.expired
  end
  return true
end

function log.wait(count, cost)
  local over = count.used + cost - count.capacity
  local expiry, read = over == 1 and count.oldest, 0
  if not expiry and count.extra > 0 then
    expiry, read = log.costs().expiry_of(count, over)
    work = work + read
  elseif not expiry then
    local rank = digits(count.expired + over - 1)
    expiry = call('ZRANGE', count.key, rank, rank, 'WITHSCORES')[2] + 0
  end
  if expiry - now <= count.window + MAX_MARGIN then return expiry - now end

  -- The clock has stepped back, so members are brought down to a window from now.
  local latest = now + count.window
  local later = call('ZRANGEBYSCORE', count.key, latest + MAX_MARGIN, '+inf', 'LIMIT', 0, MAX_TRIM)
  for _, member in ipairs(later) do call('ZADD', count.key, latest, member) end
  work = work + #later
  return count.window
end

function log.charge(count, id, cost, expiry)
  local score = expiry and digits(expiry) or count.expiry
  local added = call('ZADD', count.key, 'NX', score, log.member_of(count, id, cost)) == 1
  if added then
    if cost > 1 then log.costs().set_extra(count, count.extra + cost - 1) end
    call('PEXPIRE', count.key, count.ttl)
    if count.used == 0 then count.oldest = expiry or now + count.window end
    count.used, count.members = count.used + cost, count.members + 1
  end
  if count.expired > 0 then log.trim(count) end
  if added and count.members >= 16 and count.members % 8 == 0 and count.expired == 0 then
    work = work + log.packs().pack_old(count, id)
  end
end
