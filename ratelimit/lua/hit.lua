-- Decide hits: charge all of a hit's counts, or none.
--
-- KEYS   per check: its subject's marks, then each of its counts
-- ARGV   see lib/batch.lua. The shape has a spec for each key: see lib/marks.lua and counts.lua.
--        The spec '?' is for a check that skips its marks.
--        Per hit: its id, after a 'p' if it may be packed, or '' to peek; then
--        per check: its value, then each count's cost
-- Reply  per hit: the time; then per check: 0, or a list of what its marks say; then per count:
--        what remains, the wait until the cost fits (0 if it does), the wait until more remains,
--        and unless it is a log, its generation
--
-- uses: batch sliding_window constant_memory counts marks

-- A check or a count for each key. The calls of a batch use them in turn.
local items, answer_length, marks = { nil, nil }, 1, nil
do
  local check
  for i = 1, keys_each do
    local spec = ARGV[SHAPE + i]
    local first, second = string.byte(spec, 1, 2)
    if first == 63 then -- '?', then 's'
      check = { shadow = second == 115, at = answer_length, refused = false, marks = false }
      items[i], answer_length = check, answer_length + 1
    else
      local count = count_from(spec)
      items[i], count.check, count.at = count, check, answer_length
      answer_length = answer_length + (count.algorithm == log and 3 or 4)
    end
  end
end

-- A hit that is sent again may be refused by its own first copy, whose entries show that.
-- This is why a hit on logs alone need record nothing under its idempotency key.
local function admit_again(reply, at, id)
  local repeated = false
  for _, count in ipairs(items) do
    local member = count.algorithm == log and log.member_of(count, id, reply[at + count.at + 1])
    -- A hit that was written back after an outage has no 'p'.
    if member and (call('ZSCORE', count.key, member)
      or call('ZSCORE', count.key, (string.gsub(member, '^p', '')))) then
      repeated, count.check.refused = true, false
    end
  end
  for _, item in ipairs(items) do
    local check = item.check or item
    if repeated and not (check.shadow and check.refused) then
      if item.algorithm then reply[at + item.at + 2] = 0 end
      if item.marks then item.marks[1], item.marks[2] = 0, 0 end
    end
  end
  return repeated
end

-- Its sender may have given up on it, decided it locally and written that back.
local late = now - sent > 50000

return once(each_call, 1 + keys_each, answer_length, function(reply, at, key, value)
  local id, refused, denied, ahead, margin = ARGV[value + 1], false, false, 0, nil
  reply[at + 1] = now

  for i = 1, keys_each do
    local item, given, wait = items[i], ARGV[value + 1 + i], 0
    local check, cell = item.check or item, at + item.at
    if item == check then
      local spec = ARGV[SHAPE + i]
      margin = margin or given ~= '' and tonumber(string.match(given, ' (%d+)'))
      check.refused, check.marks, ahead = false, false, 0
      if spec ~= '?' and (margin or call('ZCARD', KEYS[key + i]) > 0) then
        marks = marks or marks_library()
        check.marks = marks.read(check, KEYS[key + i], spec, given)
        wait, ahead = check.marks[1] + check.marks[2], check.marks[3]
      end
      reply[cell + 1] = check.marks or 0
    else
      local cost = given == '1' and 1 or tonumber(given)
      reply[cell + 1] = cost -- until it has been charged
      if not item.algorithm.load(item, KEYS[key + i]) then return AGAIN end
      if item.used + ahead + cost > item.capacity then wait = wait_in_line(item, ahead, cost) end
      reply[cell + 2], reply[cell + 3] = wait, 0
      if item.algorithm ~= log then reply[cell + 4] = 0 end
    end
    if wait ~= 0 then refused, check.refused, denied = true, true, denied or not check.shadow end
  end
  local repeated = (refused or late) and id ~= '' and admit_again(reply, at, id)

  local charging = id ~= '' and not repeated and not denied
  for i = 1, keys_each do
    local count = items[i]
    if count.algorithm then
      local cost = reply[at + count.at + 1]
      if charging and cost > 0 and not count.check.refused then
        count.algorithm.charge(count, id, cost, margin and now + count.window + margin)
        if count.algorithm ~= log then reply[at + count.at + 4] = count.generation end
      end
      reply[at + count.at + 1], reply[at + count.at + 3] = standing(count)
    end
  end
  if items[1].marks and items[1].ticket then
    marks.keep_place(items, reply, at, KEYS[key + 1], charging or repeated)
  end
end)
