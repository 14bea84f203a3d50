-- Decide hits: charge all of a hit's counts, or none.
--
-- KEYS   per check: a count, or a subject's bans
-- ARGV   see lib/batch.lua. The shape is each check's spec, or '' for a live rule's bans.
--        Per hit: its id, or '' to peek; then per check: the cost, or the ban's scope
-- Reply  per hit: the time; then per check: what remains, the wait until the cost fits (0 if it
--        does, or NEVER), and the wait until more remains
--
-- uses: batch sliding_window constant_memory counts

local counts = { nil, nil } -- sized for a ban and one rate
for i = 1, keys_each do
  counts[i] = ARGV[SHAPE + i] == '' and { group = '' } or count_from(ARGV[SHAPE + i])
end

return each_call(1 + keys_each, 1 + 3 * keys_each, function(reply, at, key, value, repeated)
  local id, refused = ARGV[value + 1], nil
  reply[at + 1] = now

  for i = 1, keys_each do
    local count, given, wait = counts[i], ARGV[value + 1 + i], 0
    if count.algorithm then
      local cost = tonumber(given)
      count.cost = cost
      if not count.algorithm.load(count, KEYS[key + i]) then return AGAIN end
      if count.used + cost > count.capacity then
        wait = cost > count.capacity and NEVER or count.algorithm.wait(count, cost)
      end
    else
      local ends = call('ZSCORE', KEYS[key + i], given)
      if ends then wait = tonumber(ends) == FOREVER and NEVER or max(0, ends - now) end
    end
    local place = at + 3 * i
    reply[place - 1], reply[place], reply[place + 1] = 1, wait, 0
    if wait ~= 0 then
      refused = refused or {}
      refused[count.group] = true
    end
  end

  -- A hit that is sent again may be refused by its own first copy. Its receipt tells.
  if refused and id ~= '' then
    local admitted = { [''] = repeated }
    for _, count in ipairs(counts) do
      if count.algorithm == log and call('ZSCORE', count.key, member_of(count, id, count.cost)) then
        admitted[''], admitted[count.group] = true, true
      end
    end
    for i, count in ipairs(counts) do
      if admitted[count.group] then reply[at + 3 * i] = 0 end
    end
    repeated = admitted['']
  end

  local charging = id ~= '' and not repeated and not (refused and refused[''])
  for i = 1, keys_each do
    local count = counts[i]
    if count.algorithm then
      if charging and count.cost > 0 and not (refused and refused[count.group]) then
        count.algorithm.charge(count, id, count.cost)
      end
      reply[at + 3 * i - 1], reply[at + 3 * i + 1] = standing(count)
    end
  end
  return charging
end)
