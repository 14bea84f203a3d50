-- Start the leases on concurrency slots again from now, where they still hold.
--
-- KEYS   the logs of slots
-- ARGV   per hit (see lib/batch.lua): its id; then per log: the limit's spec
-- Reply  per hit: 1
--
-- uses: batch sliding_window constant_memory counts

return each_call(1, 1, function(first_key, keys, value)
  for i = 1, keys do
    local count = new_count(KEYS[first_key + i - 1], limit_from(ARGV[value + i]))
    if (tonumber(log.holds(count, ARGV[value], 1)) or 0) > now then
      local expiry = now + count.limit.window
      call('ZADD', count.key, expiry, member_of(count, ARGV[value], 1))
      call('PEXPIRE', count.key, ttl_until(expiry))
    end
  end
  return 1
end)
