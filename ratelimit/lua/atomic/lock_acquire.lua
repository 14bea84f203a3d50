-- Take a lock if it is free. A resent call finds itself the holder, and gets the same token.
--
-- KEYS   the lock (see lib/locks.lua)
-- ARGV   the owner, the lease
-- Reply  the fencing token; or, negated, the time left of another's lease
--
-- uses: bell locks

if holder and holder ~= ARGV[1] then
  call('HSET', lock, 'wanted', now + BELL_MS * 1000)
  return now - ends
end

-- The clock carries the count on when the hash has expired, or Redis has lost it.
local last = tonumber(state[3]) or 0
local token = holder and last or max(last + 1, now)
start_lease(ARGV[1], tonumber(ARGV[2]), token)
return token
