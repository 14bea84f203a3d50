-- Change what a hit in a log costs, wherever the hit now is.
--
-- uses: sliding_window

local function hits_in(pack, score)
  local hits = {}
  log.costs().search(pack, score, FOREVER, 0, hits)
  return hits
end

-- Removes a member. `replace` then adds so many `members`, which together cost `more` more.
local function swap(count, member, score, members, more, replace)
  call('ZADD', count.key, digits(score), member) -- This keeps a ZADD as the first write.
  call('ZREM', count.key, member)
  replace()
  local extra = count.extra + more - (members - 1)
  if extra ~= count.extra then log.costs().set_extra(count, extra) end
  if members > 0 then call('PEXPIRE', count.key, count.ttl) end
end

local function reprice(count, id, member, score, change)
  local cost = log.costs().cost_of(member)
  local new = math.max(0, cost + change)
  swap(count, member, score, math.min(new, 1), new - cost, function()
    if new > 0 then call('ZADD', count.key, digits(score), log.member_of(count, id, new)) end
  end)
end

-- A pack has no ids, but hits with the same expiry and cost are alike.
local function reprice_packed(count, id, member, score, expiry, old, new)
  local hits = hits_in(member, score)
  for index, hit in ipairs(hits) do
    if hit[1] == expiry and hit[2] == old then
      if new > 0 then hit[2] = new else table.remove(hits, index) end
      swap(count, member, score, math.min(#hits, 1), new - old, function()
        if hits[1] then log.packs().add(count.key, hits, 1, #hits, id) end
      end)
      return true
    end
  end
end

-- The first member that expires later, and its score, if that is a pack.
local function pack_after(count, expiry)
  local from = '(' .. digits(expiry)
  local later = call('ZRANGEBYSCORE', count.key, from, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  if later[1] and log.costs().is_pack(later[1]) then return later[1], tonumber(later[2]) end
end

-- Finds the hit by its exact expiry: in a pack, or as a part of a block that was prefetched.
local function reprice_at(count, id, expiry, old, new)
  local is_pack, at = log.costs().is_pack, digits(expiry)
  local found = call('ZRANGEBYSCORE', count.key, at, at, 'LIMIT', 0, 1000)
  for _, member in ipairs(found) do
    if string.sub(member, 1, #id + 1) == id .. '/' then
      return reprice(count, id, member, expiry, new - old)
    end
  end
  for _, member in ipairs(found) do
    if is_pack(member) and reprice_packed(count, id, member, expiry, expiry, old, new) then
      return
    end
  end
  local pack, score = pack_after(count, expiry)
  if pack then reprice_packed(count, id, pack, score, expiry, old, new) end
end

-- No pack may span another member, so one that spans this expiry becomes two.
local function make_room(count, id, expiry)
  local pack, score = pack_after(count, expiry)
  if not pack then return end
  local packs = log.packs()
  local hits, cut = hits_in(pack, score), 0
  while hits[cut + 1][1] <= expiry do cut = cut + 1 end
  if cut == 0 then return end
  swap(count, pack, score, 2, 0, function()
    packs.add(count.key, hits, 1, cut, id)
    packs.add(count.key, hits, cut + 1, #hits, id)
  end)
  count.members = count.members + 1
end

-- `since` is the exact time from which the hit counts, or at most 1 if that is not known. Without
-- it, the hit is found only by its id and cost, so the amendment can safely be made twice.
function log.amend(count, id, at, old, new, since)
  for _, each in ipairs({ 'p' .. id, id }) do
    local member = log.member_of(count, each, old > 0 and old or new)
    local score = tonumber(call('ZSCORE', count.key, member))
    if score and old == 0 and count.kind == 'slots' then
      call('ZADD', count.key, digits(at + count.window), member)
      call('PEXPIRE', count.key, count.ttl)
    elseif score and old > 0 and score > now then
      reprice(count, each, member, score, new - old)
    end
    if score then return end
  end
  if old == 0 and at + count.window > now then
    if at < now and count.extra > 0 then make_room(count, id, at + count.window) end
    log.charge(count, id, new, at + count.window)
  elseif old > 0 and since > 1 and since + count.window > now then
    reprice_at(count, id, since + count.window, old, new)
  end
end
