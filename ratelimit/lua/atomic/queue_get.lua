-- Hand out the message that is longest overdue, or else the oldest new one. An overdue message
-- that is out of tries becomes a dead letter. A resent call finds its delivery, and repeats it.
--
-- KEYS   see lib/deliveries.lua
-- ARGV   the delivery, the visibility time, the most tries
-- Reply  the id, the body and the tries so far; or the time until one is due, -1 if none will be
--
-- uses: bell deliveries

local MAX_BURIALS = 100

local delivery, most_tries, now = ARGV[1], tonumber(ARGV[3]), server_time()

local function hand_out(id, body, tries)
  -- A deletion comes first, so that a Redis which is out of memory can still be drained.
  end_delivery(id)
  call('HSET', state, 'delivery:' .. id, delivery, 'message:' .. delivery, id,
    'tries:' .. id, tries)
  -- This rings the bell: the next consumer learns of the deadline, or finds another message.
  make_due(id, now + tonumber(ARGV[2]))
  return { id, body, tries }
end

local own = message_of(delivery)
local own_body = own and body_of(own)
if own_body then return hand_out(own, own_body, tries_of(own)) end

local pause = 0
for _ = 1, MAX_BURIALS do
  local first = call('ZRANGE', due, 0, 0, 'WITHSCORES')
  local id = first[1]
  if not id or tonumber(first[2]) > now then
    pause = id and tonumber(first[2]) - now or -1
    break
  end
  local body, tries = body_of(id), tries_of(id)
  if not body then
    erase(id) -- Someone has trimmed the stream.
  elseif tries < most_tries then
    return hand_out(id, body, tries + 1)
  else
    bury(id, now)
  end
end

local cursor = call('HGET', state, 'cursor') or '0-0'
local entry = call('XRANGE', stream, '(' .. cursor, '+', 'COUNT', 1)[1]
if not entry then return pause end
local message = hand_out(entry[1], entry[2][2], 1)
call('HSET', state, 'cursor', entry[1])
return message
