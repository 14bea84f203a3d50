-- Start the owner's lease again from now.
--
-- KEYS   the lock (see lib/locks.lua)
-- ARGV   the owner, the lease
-- Reply  1, or 0 if the lease is lost
--
-- uses: locks

if holder ~= ARGV[1] then return 0 end
start_lease(holder, tonumber(ARGV[2]), state[3])
return 1
