-- Decide hits: charge all of a hit's counts, or none.
--
-- KEYS   per check: a count, or a subject's bans
-- ARGV   per hit (see lib/batch.lua): its id, or '' to peek;
--        then per check: the limit's spec, and the cost or the ban's scope
-- Reply  per hit: the time; then per check: what remains, the wait until the cost fits (0 if it
--        does, or NEVER), and the wait until more remains
--
-- uses: batch sliding_window constant_memory counts

local function ban_left(key, scope)
  local ends = tonumber(call('ZSCORE', key, scope))
  if not ends or ends <= now then return 0 end
  return ends == FOREVER and NEVER or ends - now
end

local counts, costs = { false, false }, { 0, 0 } -- sized for the usual hit, as is its reply

return each_call(1, 2, function(first_key, checks, value, repeated)
  local id, reply, refused = ARGV[value], { now, 1, 0, 0, nil, nil, nil }, nil

  for i = 1, checks do
    local key, spec, given = KEYS[first_key + i - 1], ARGV[value + 2 * i - 1], ARGV[value + 2 * i]
    local limit = limits[spec] or limit_from(spec)
    local algorithm, count, wait = limit.algorithm, false, nil
    if algorithm then
      local cost = tonumber(given)
      count, costs[i] = new_count(key, limit), cost
      if not algorithm.load(count) then return AGAIN end
      wait = cost > limit.capacity and NEVER or algorithm.wait(count, cost)
    else
      wait = ban_left(key, given)
    end
    counts[i], reply[3 * i - 1], reply[3 * i], reply[3 * i + 1] = count, 1, wait, 0
    if wait ~= 0 then
      refused = refused or {}
      refused[limit.group] = true
    end
  end

  -- A hit that is sent again may be refused by its own first copy. Its receipt tells.
  if refused and id ~= '' then
    local admitted = { [''] = repeated }
    for i = 1, checks do
      local count = counts[i]
      if count and count.limit.algorithm == log and log.holds(count, id, costs[i]) then
        admitted[''], admitted[count.limit.group] = true, true
      end
    end
    for i = 1, checks do
      if admitted[limits[ARGV[value + 2 * i - 1]].group] then reply[3 * i] = 0 end
    end
    repeated = admitted['']
  end

  local charging = id ~= '' and not repeated and not (refused and refused[''])
  for i = 1, checks do
    local count = counts[i]
    if count then
      if charging and costs[i] > 0 and not (refused and refused[count.limit.group]) then
        count.limit.algorithm.charge(count, id, costs[i])
      end
      reply[3 * i - 1], reply[3 * i + 1] = standing(count)
    end
  end
  return reply, charging
end)
