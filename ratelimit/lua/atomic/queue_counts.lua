-- Count a queue's messages.
--
-- KEYS   see lib/deliveries.lua
-- ARGV   none
-- Reply  how many are ready, how many are hidden until later, how many are dead
--
-- uses: wake_up deliveries

local hidden, dead_count = call('ZCOUNT', due, server_time() + 1, '+inf'), call('ZCARD', dead)
return { math.max(0, call('XLEN', stream) - hidden - dead_count), hidden, dead_count }
