-- Start the leases on concurrency slots again from now, where they still hold.
--
-- KEYS   a log of slots
-- ARGV   see lib/batch.lua. The shape is the log's spec. Per hit: its id
-- Reply  per hit: 1
--
-- uses: batch sliding_window constant_memory counts

local slots = count_from(ARGV[SHAPE + 1])

return each_call(1, 1, function(reply, at, key, value)
  local name, member = KEYS[key + 1], member_of(slots, ARGV[value + 1], 1)
  if (tonumber(call('ZSCORE', name, member)) or 0) > now then
    call('ZADD', name, slots.expiry, member)
    call('PEXPIRE', name, slots.ttl)
  end
  reply[at + 1] = 1
end)
