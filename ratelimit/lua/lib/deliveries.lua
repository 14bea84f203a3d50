-- A message stays in the stream until it is acknowledged or discarded. Each time that it is handed
-- out is a delivery, named by its consumer, and only the latest delivery may act on it.
-- A consumer group would not do: it cannot give each message a deadline of its own.
--
-- KEYS   first five:
--          the stream of bodies
--          the state, a hash: `cursor` (the newest message ever handed out), `tries:<id>`,
--            `delivery:<id>` and `message:<delivery>`
--          the ids that have been handed out, scored by when each is due again
--          the ids of the dead letters, scored by when each died
--          the bell

local stream, state, due, dead, bell = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]

local function message_of(delivery)
  return call('HGET', state, 'message:' .. delivery)
end

local function tries_of(id)
  return tonumber(call('HGET', state, 'tries:' .. id)) or 0
end

local function body_of(id)
  local entry = call('XRANGE', stream, id, id)[1]
  return entry and entry[2][2]
end

local function end_delivery(id)
  local delivery = call('HGET', state, 'delivery:' .. id) or ''
  call('HDEL', state, 'delivery:' .. id, 'message:' .. delivery)
end

local function make_due(id, time)
  call('ZADD', due, time, id)
  ring(bell)
end

local function bury(id, now)
  end_delivery(id)
  call('ZREM', due, id)
  call('ZADD', dead, now, id)
end

local function erase(id)
  end_delivery(id)
  call('HDEL', state, 'tries:' .. id)
  call('ZREM', due, id)
  call('XDEL', stream, id)
end
