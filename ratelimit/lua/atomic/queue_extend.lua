-- Keep a message from other consumers for a time from now.
--
-- KEYS   see lib/deliveries.lua
-- ARGV   the delivery, the time
-- Reply  1, or 0 if the delivery is over
--
-- uses: bell deliveries

local id = message_of(ARGV[1])
if not id then return 0 end
make_due(id, server_time() + tonumber(ARGV[2]))
return 1
