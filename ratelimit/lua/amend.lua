-- Change what earlier hits cost: a refund, a settlement, the renewal or end of a lease, or hits
-- that were decided elsewhere during an outage.
--
-- KEYS   the counts; then a guard's key, if there is one
-- ARGV   see lib/batch.lua. The shape is each count's spec, and '' for the guard.
--        Per call and count: `ID TIME OLD_COST NEW_COST GENERATION`. A new charge, whose old cost
--        is 0, has its age in place of its time, since the sender's clock may differ from ours.
--        Per guard: `LIFETIME|EXPECTED|REPLACEMENT`
-- Reply  per call: 1, or the guard's text if it is there and is not the expected one
--
-- uses: batch log_amend constant_memory counts

local guarded, counts = ARGV[SHAPE + keys_each] == '', {}
for i = 1, keys_each - (guarded and 1 or 0) do counts[i] = count_from(ARGV[SHAPE + i]) end

return once(each_call, keys_each, 1, function(reply, at, key, value)
  reply[at + 1] = 1
  for i, count in ipairs(counts) do
    if not count.algorithm.load(count, KEYS[key + i]) then return AGAIN end
  end
  if guarded then
    local lifetime, expected, replacement = string.match(ARGV[value + keys_each], '(.*)|(.*)|(.*)')
    local found = call('GET', KEYS[key + keys_each])
    if found and found ~= expected then
      reply[at + 1] = found
      return
    end
    call('SET', KEYS[key + keys_each], replacement, 'PX', ttl_until(now + tonumber(lifetime)))
  end
  local changed = {}
  for i, count in ipairs(counts) do
    local id, time, old, new, generation =
      string.match(ARGV[value + i], '(%x+) (%d+) (%d+) (%d+) (%d+)')
    if changed[count.key] then count.algorithm.load(count, count.key) end
    changed[count.key] = true
    time = old == '0' and now - tonumber(time) or tonumber(time)
    count.algorithm.amend(count, id, time, tonumber(old), tonumber(new), tonumber(generation))
  end
end)
