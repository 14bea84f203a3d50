-- Describe stored counts and bans to an operator, who does not know their limits.
--
-- KEYS   a count, or a subject's bans
-- ARGV   see lib/batch.lua. The shape is ''. Per key: its kind, and its window
-- Reply  per count: a list of what is used, the capacity, and the wait until more remains;
--        per subject: a list of the mark of each ban and pause, and the time it has left
--
-- uses: batch sliding_window constant_memory counts

local function bans_in(key)
  local marks, bans = call('ZRANGEBYSCORE', key, now + 1, '+inf', 'WITHSCORES'), {}
  for i = 1, #marks, 2 do
    if string.sub(marks[i], 1, 5) ~= '!wait' then
      bans[#bans + 1] = marks[i]
      bans[#bans + 1] = tonumber(marks[i + 1]) == FOREVER and FOREVER or marks[i + 1] - now
    end
  end
  return bans
end

-- The amount and capacity under which the latest hit was made.
local function limit_of(key, kind)
  if kind ~= 'log' and kind ~= 'slots' then
    return string.match(call('GET', key) or '', '(%S+) (%S+)$')
  end
  local latest = call('ZRANGE', key, -1, -1)[1]
  local amount = latest and (string.match(latest, '^%w+/(%d+)') or '0') -- A pack does not say.
  return amount, amount
end

local function usage_of(key, kind, window)
  local amount, capacity = limit_of(key, kind)
  if not amount then return { 0, 0, 0 } end
  local count = count_from(table.concat({ kind, amount, capacity, window }, ' '))
  if not count.algorithm.load(count, key) then return AGAIN end
  local _, reset = standing(count)
  local limit = count.capacity > 0 and count.capacity or count.used
  return { math.ceil(count.used - 1e-9), limit, reset }
end

return once(each_call, 2, 1, function(reply, at, keys, value)
  local key, kind, window = KEYS[keys + 1], ARGV[value + 1], ARGV[value + 2]
  reply[at + 1] = kind == 'ban' and bans_in(key) or usage_of(key, kind, window)
end)
