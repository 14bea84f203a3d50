-- The fewest commands that keep an exact window and tell what remains, and until when.
--
-- KEYS   a log for each hit
-- ARGV   the time in microseconds, and the amount a minute
-- Reply  per hit: what remains, and the oldest entry's time

local now, amount, reply = ARGV[1], tonumber(ARGV[2]), {}
local start = string.format('%.0f', now - 60e6)
for i, key in ipairs(KEYS) do
  redis.call('ZREMRANGEBYSCORE', key, '0', start)
  local used = redis.call('ZCARD', key)
  if used < amount then
    redis.call('ZADD', key, now, now .. i)
    redis.call('PEXPIRE', key, '60000')
  end
  reply[2 * i - 1] = amount - used - 1
  reply[2 * i] = tonumber(redis.call('ZRANGE', key, '0', '0', 'WITHSCORES')[2])
end
return reply
