-- Ban a subject. Only a manual ban, of scope '*', replaces one that is running.
--
-- KEYS   the subject's bans: a sorted set of scopes, scored by when each ends
-- ARGV   per ban (see lib/batch.lua): the scope, and the length or NEVER
-- Reply  per ban: a list of one number, the time left or NEVER
--
-- uses: batch

return each_call(2, 0, function(first_key, _, value)
  local key, scope, length = KEYS[first_key], ARGV[value], tonumber(ARGV[value + 1])
  local ends = tonumber(call('ZSCORE', key, scope)) or 0
  if scope == '*' or ends <= now then
    ends = length == NEVER and FOREVER or now + length
    call('ZADD', key, ends, scope)
    call('ZREMRANGEBYSCORE', key, 0, now)
    local last = tonumber(call('ZRANGE', key, -1, -1, 'WITHSCORES')[2])
    if last == FOREVER then call('PERSIST', key) else call('PEXPIRE', key, ttl_until(last)) end
  end
  return { ends == FOREVER and NEVER or ends - now }
end)
