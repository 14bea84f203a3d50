-- Hand out the message that is longest overdue, or else the oldest new one. An overdue message
-- that is out of tries becomes a dead letter.
--
-- KEYS   see lib/deliveries.lua
-- ARGV   the delivery, the visibility time, the most tries
-- Reply  the id, the body and the tries so far; or the time until one is due, -1 if none will be
--
-- uses: idempotency wake_up deliveries

local MAX_DEAD_LETTERS = 100 -- made in one call, so that it never holds Redis for long

local delivery, max_tries, now = ARGV[1], tonumber(ARGV[3]), server_time()

-- Each of these functions returns a message as the reply has it, or nil.

local function hand_out(id, body, tries)
  end_delivery(id)
  call('HSET', state, 'delivery:' .. id, delivery, 'message:' .. delivery, id,
    'tries:' .. id, tries)
  -- This also wakes the next consumer, which learns of the deadline or finds another message.
  make_due(id, now + tonumber(ARGV[2]))
  return { id, body, tries }
end

local function already_delivered()
  local id = message_of(delivery)
  local body = id and body_of(id)
  return body and { id, body, tries_of(id) }
end

-- With no message, it also returns the time until one is due.
local function next_overdue()
  for _ = 1, MAX_DEAD_LETTERS do
    local first = call('ZRANGE', due, 0, 0, 'WITHSCORES')
    local id = first[1]
    if not id then return nil, -1 end
    if tonumber(first[2]) > now then return nil, tonumber(first[2]) - now end
    local body, tries = body_of(id), tries_of(id)
    if not body then
      delete_message(id) -- Someone has trimmed the stream.
    elseif tries < max_tries then
      return hand_out(id, body, tries + 1)
    else
      make_dead(id, now)
    end
  end
  return nil, 0
end

local function next_new()
  local cursor = call('HGET', state, 'cursor')
  local entry = call('XRANGE', stream, '(' .. (cursor or '0-0'), '+', 'COUNT', 1)[1]
  if not entry then
    if cursor then delete_if_drained() end
    return nil
  end
  local message = hand_out(entry[1], entry[2][2], 1)
  call('HSET', state, 'cursor', entry[1])
  return message
end

-- An earlier try of the same `get` may have taken a message, and its reply been lost.
local message = already_delivered()

-- Only the pause is recorded, since a body may be large. A repeated copy finds its message above.
local pause = once(function()
  if message then
    hand_out(message[1], message[2], message[3])
    return 0
  end
  local overdue, until_due = next_overdue()
  message = overdue or next_new()
  return message and 0 or until_due
end)
return message or pause
