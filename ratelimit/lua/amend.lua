-- Change what earlier hits cost: a refund, a settlement, or the end of a lease.
--
-- KEYS   the counts
-- ARGV   per hit (see lib/batch.lua): its id, and the time it was made;
--        then per count: the limit's spec, the old cost and the new
-- Reply  per hit: 1
--
-- uses: batch sliding_window constant_memory counts

return each_call(2, 3, function(first_key, keys, value, repeated)
  if repeated then return 1 end
  local id, at, counts = ARGV[value], tonumber(ARGV[value + 1]), {}
  for i = 1, keys do
    local spec = ARGV[value + 3 * i - 1]
    counts[i] = new_count(KEYS[first_key + i - 1], limits[spec] or limit_from(spec))
    if not counts[i].limit.algorithm.load(counts[i]) then return AGAIN end
  end
  for i, count in ipairs(counts) do
    local old, new = tonumber(ARGV[value + 3 * i]), tonumber(ARGV[value + 3 * i + 1])
    count.limit.algorithm.amend(count, id, at, old, new)
  end
  return 1, true
end)
