-- Make a script take effect once, however many copies of its call arrive, and in whatever order.
--
-- A sender has one round trip under way at a time, and numbers them. Each command in a round trip
-- has an idempotency key, which records that number and the reply. A copy that finds its own number
-- gets the recorded reply. A copy that finds a higher one is stale: its sender has moved on.
--
-- transport/pipeline.py adds the following, and this file removes it before the script looks.
--
-- KEYS   last: the command's idempotency key. Before it, if the command is not the first of its
--          round trip: the first one's key, which every later round trip overwrites.
-- ARGV   last: the round trip's number, then `KEY_COUNT LIFETIME_MS`, or '' if no keys were added.
--          With a lifetime of 0, the keys are read but nothing is recorded.

local record -- nil if there is none to heed or to write
do
  local last = #ARGV
  local trip, terms = ARGV[last - 1], ARGV[last]
  ARGV[last - 1], ARGV[last] = nil, nil
  if terms ~= '' then
    local key = KEYS[#KEYS]
    KEYS[#KEYS] = nil
    local own = call('GET', key)
    if own or terms ~= '1 0' then
      local key_count, lifetime = string.match(terms, '(%d) (%d+)')
      local first = key_count == '2' and call('GET', table.remove(KEYS))
      local latest = tonumber(string.match(own or '0', '%d+'))
      if math.max(latest, tonumber(string.match(first or '0', '%d+'))) > tonumber(trip) then
        error('STALE copy of a call')
      end
      local text = latest == tonumber(trip) and own
      record = { key = key, trip = trip, lifetime = lifetime, text = text }
    end
  end
end

-- Runs `operation(...)` and returns its result, unless a copy has. Call it once in a script.
local function once(operation, ...)
  if record and record.text then
    -- A resent copy asks for minutes where the first may have asked for seconds.
    if tonumber(record.lifetime) > 60000 then
      redis.pcall('PEXPIRE', record.key, record.lifetime)
    end
    return cmsgpack.unpack(string.sub(record.text, #record.trip + 2))
  end

  local reply = operation(...)

  -- Dragonfly's Lua has floats as well as integers, and would reply with a float as text.
  if math.tointeger then
    local function integers(value)
      if type(value) == 'table' then
        for index, each in ipairs(value) do value[index] = integers(each) end
      end
      return type(value) == 'number' and math.floor(value) or value
    end
    reply = integers(reply)
  end

  if record and record.lifetime ~= '0' then
    -- fakeredis lacks cmsgpack. There a second copy fails, and so still changes nothing.
    local can_pack, packed = pcall(function() return cmsgpack.pack(reply) end)
    local text = record.trip .. ' ' .. (can_pack and packed or '')
    local refusal = redis.pcall('SET', record.key, text, 'PX', record.lifetime).err
    -- A full Redis refuses only a script's first write, so then the operation wrote nothing.
    if refusal and not string.find(refusal, 'OOM') then error(refusal) end
  end
  return reply
end
