-- A check is one rule applied to one key. Besides its counts, it obeys the marks on the key's
-- subject: a sorted set, scored by when each mark ends. stores/marks.py does the same.
--
--   *                                          a ban by hand
--   NAME~KINDS                                 a ban under one rule
--   !pause NAME                                a pause of one limiter
--   !wait NAME~KINDS PROCESS FIRST END COST    the waiters of one process: the position of the
--                                              first, where the last ends, and their total cost
--
-- A check's spec is `?FLAGS|NAME|STABLE NAME|LIMITER'S NAME`. The flag 's' is for a shadow rule,
-- and 'b' for a rule that bans. Its value is the key's KINDS, which a hit that has a margin follows
-- with that, and a waiter's hit also with the fields of `Ticket` in model/hits.py.
--
-- uses: add_mark

local function marks_library()
  local SLOT_POLL, LINE_GRACE = 50000, 250000
  local max, min = math.max, math.min

  local function time_left(ends)
    return ends == FOREVER and FOREVER or max(0, ends - now)
  end

  local function ticket_in(value)
    local process, position, cost, behind, following, joining, ends, recheck =
      string.match(value, '^%l* %d+ (%S+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)$')
    return process and {
      process = process, position = tonumber(position), cost = tonumber(cost),
      behind = tonumber(behind), following = tonumber(following), joining = tonumber(joining),
      ends = tonumber(ends), recheck = tonumber(recheck),
    }
  end

  -- The cost of those who wait before the position. Processes' waiters may alternate, so it is no
  -- more than the distance to the first of them.
  local function ahead_of(position, others)
    local ahead, furthest = 0, 0
    for _, other in ipairs(others) do
      local distance = max(0, position - other.first)
      ahead, furthest = ahead + min(distance, other.cost), max(furthest, distance)
    end
    return min(ahead, furthest)
  end

  -- Gives the time left of the check's ban and pause, the cost ahead of it, and the line's tail.
  local function read(check, key, spec, value)
    local marks = call('ZRANGE', key, '0', '-1', 'WITHSCORES')
    local flags, name, stable_name, owner = string.match(spec, '^%?(%l*)|(.*)|(.*)|(.*)$')
    local kinds, ticket = '~' .. string.match(value, '^%l*'), ticket_in(value)
    local line = '!wait ' .. name .. kinds .. ' '
    local bans = { ['*'] = not check.shadow }
    if string.find(flags, 'b') then bans[name .. kinds], bans[stable_name .. kinds] = true, true end

    local ban, pause, tail, others = 0, 0, ticket and ticket.ends or 0, {}
    check.ticket, check.line, check.own_mark = ticket, line, nil
    for i = 1, #marks, 2 do
      local mark, ends = marks[i], tonumber(marks[i + 1])
      if bans[mark] then
        ban = max(ban, ends)
      elseif mark == '!pause ' .. owner then
        pause = ends
      elseif ends > now and string.sub(mark, 1, #line) == line then
        local process, first, last, cost = string.match(mark, '(%S+) (%d+) (%d+) (%d+)$', #line)
        tail = max(tail, tonumber(last))
        if ticket and process == ticket.process then
          check.own_mark = mark
        else
          others[#others + 1] = { first = tonumber(first), cost = tonumber(cost) }
        end
      end
    end
    if tail == 0 then tail = now end
    local position = ticket and ticket.position > 0 and ticket.position or tail
    return { time_left(ban), time_left(pause), ahead_of(position, others), tail }
  end

  -- When the process of a waiter's hit is expected back: once its wait is over, or if it was
  -- admitted, once there is room for the next. `items` and `reply` are those of hit.lua.
  local function expected_in(items, reply, at, admitted)
    local longest = admitted and 0 or items[1].marks[2]
    for i = 2, #items do
      local cell = at + items[i].at
      local wait = not admitted and reply[cell + 2] or reply[cell + 1] <= 0 and reply[cell + 3] or 0
      if items[i].kind == 'slots' then wait = min(wait, SLOT_POLL) end
      if wait ~= FOREVER then longest = max(longest, wait) end
    end
    return longest
  end

  -- Brings the mark of a waiter's process up to date. A waiter's hit has one check.
  local function keep_place(items, reply, at, key, admitted)
    local check = items[1]
    local ticket, tail = check.ticket, check.marks[4]
    local placed, first, cost = ticket.position > 0, ticket.following, ticket.behind
    if first == 0 then first = placed and tail or tail + ticket.cost end
    if not admitted then
      first, cost = min(first, placed and ticket.position or tail), cost + ticket.cost
    end
    local mark = cost > 0 and string.format('%s%s %.0f %.0f %.0f',
      check.line, ticket.process, first, tail + ticket.joining, cost)
    local lapses = now + min(expected_in(items, reply, at, admitted), ticket.recheck) + LINE_GRACE
    if mark then add_mark(key, mark, lapses) end
    if check.own_mark and check.own_mark ~= mark then call('ZREM', key, check.own_mark) end
  end

  return { read = read, keep_place = keep_place }
end
