-- Take a lock if it is free. An owner that already holds it starts a new lease with the same token.
--
-- KEYS   the lock (see lib/locks.lua)
-- ARGV   the owner, the lease, the hash's lifetime
-- Reply  the fencing token; or, negated, the time left of another owner's lease
--
-- uses: idempotency wake_up locks

return once(function()
  if holder and holder ~= ARGV[1] then
    call('HSET', lock, 'wanted', now + WAKE_UP_MS * 1000)
    return now - ends
  end

  -- The clock keeps tokens rising when the hash has expired, or Redis has lost it.
  local last = tonumber(state[3]) or 0
  local token = holder and last or math.max(last + 1, now)
  start_lease(digits(token), ARGV[1], ARGV[2], ARGV[3])
  return token
end)
