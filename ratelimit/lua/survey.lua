-- Describe stored counts and bans to an operator, who does not know their limits.
--
-- KEYS   a count, or a subject's bans
-- ARGV   per key (see lib/batch.lua): its kind, and its window
-- Reply  per count: what is used, the capacity, and the wait until more remains;
--        per subject: each ban's scope, and the time it has left or NEVER
--
-- uses: batch sliding_window constant_memory counts

return each_call(2, 0, function(first_key, _, value)
  local key, kind = KEYS[first_key], ARGV[value]
  local algorithm = algorithm_of(kind)
  if not algorithm then
    local bans = call('ZRANGEBYSCORE', key, now + 1, '+inf', 'WITHSCORES')
    for i = 2, #bans, 2 do
      bans[i] = tonumber(bans[i]) == FOREVER and NEVER or bans[i] - now
    end
    return bans
  end

  local amount, capacity = algorithm.limit_of(key)
  if not amount then return { 0, 0, 0 } end
  local spec = table.concat({ kind, amount, capacity, ARGV[value + 1], '' }, ' ')
  local count = new_count(key, limits[spec] or limit_from(spec))
  if not algorithm.load(count) then return AGAIN end
  local _, reset = standing(count)
  return { ceil(count.used - 1e-9), count.limit.capacity, reset }
end)
