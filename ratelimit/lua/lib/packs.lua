-- A pack is one member of a log that holds several old hits, which need no id any more. It is
-- scored by its last hit's expiry. Its bytes are:
--
--   1      '!', or '#' if its hits all expire together. So of members with one score, the one
--          that has earlier hits comes first.
--   1      8 * the width of a time + the width of a cost
--   2      a tag, since two packs may hold the same
--   then   per hit, oldest first: how long before the score it expires, which the last hit leaves
--          out; and its cost, unless the width of a cost is 0 and they all cost 1
--   `*N`   the total cost, as text, so that it reads as one hit of that cost
--
-- Numbers are big-endian. This file writes packs, from a list of `{ expiry, cost }`, and `search`
-- in log_costs.lua reads them.

local MAX_HITS = 20
local MAX_BYTES = 64  -- Redis keeps a sorted set compact while no member is longer.
local MAX_PACKED = 96 -- members packed by one hit
local STEP = 16       -- members passed over in a search

local function packs_library(costs)
  local function width_of(number)
    local width = 1
    while number >= 256 ^ width do width = width + 1 end
    return width
  end

  local function write(bytes, number, width)
    for place = width - 1, 0, -1 do
      local shifted = number / 256 ^ place
      bytes[#bytes + 1] = (shifted - shifted % 1) % 256
    end
  end

  -- The widths, total cost and size of a pack of hits[first] to hits[last].
  local function measure(hits, first, last)
    local total, dearest = 0, 1
    for index = first, last do
      local cost = hits[index][2]
      total, dearest = total + cost, cost > dearest and cost or dearest
    end
    local time_width = width_of(hits[last][1] - hits[first][1])
    local cost_width = dearest > 1 and width_of(dearest) or 0
    local data = (last - first) * time_width + (last - first + 1) * cost_width
    return time_width, cost_width, total, 4 + data + 1 + #digits(total)
  end

  -- The last of the hits from `first` on that fit in one pack, if there are enough to fill it.
  local function fill(hits, first)
    local last = math.min(first + MAX_HITS - 1, #hits)
    while last > first and select(4, measure(hits, first, last)) > MAX_BYTES do last = last - 1 end
    return last > first and (last < #hits or last - first + 1 == MAX_HITS) and last
  end

  -- Adds a pack of hits[first] to hits[last]. Its tag is the first free one from the hit's id on.
  local function add(key, hits, first, last, id)
    local time_width, cost_width, total = measure(hits, first, last)
    local score, bytes = hits[last][1], {}
    for index = first, last do
      if index < last then write(bytes, score - hits[index][1], time_width) end
      write(bytes, hits[index][2], cost_width)
    end
    local rest = string.char(unpack(bytes)) .. '*' .. digits(total)
    local kind, start = hits[first][1] < score and '!' or '#', tonumber(string.sub(id, -4), 16) * 8
    for tag = start + first, start + first + 99 do
      local head = string.char(8 * time_width + cost_width, math.floor(tag / 256) % 256, tag % 256)
      if call('ZADD', key, 'NX', digits(score), kind .. head .. rest) == 1 then return end
    end
    error('no tag is free for a pack')
  end

  local function is_packable(member)
    return member and string.byte(member) == 112 -- 'p'
  end

  local function packable_at(key, rank)
    return rank >= 0 and is_packable(call('ZRANGE', key, digits(rank), digits(rank))[1])
  end

  -- About where the run of packable members that holds this rank begins.
  local function start_of_run(key, rank)
    local step = STEP
    while step >= STEP do
      if packable_at(key, rank - step) then
        rank, step = rank - step, step * 2
      else
        step = step / 2
      end
    end
    return math.max(0, rank - STEP)
  end

  -- Packs neighbouring hits that are old enough: a resent hit looks for itself by its id.
  -- Returns how many members it read.
  local function pack_old(count, id)
    local key, age = count.key, math.min(math.max(count.window / 30, 2000000), 60000000)
    if count.window < 2 * age then return 0 end
    local old = call('ZCOUNT', key, '-inf', digits(now + count.window - age))
    local rank = old - STEP + 1
    if not packable_at(key, rank) then return 0 end

    local from = start_of_run(key, rank)
    local to = math.min(old, from + MAX_PACKED) - 1
    local found = call('ZRANGE', key, digits(from), digits(to), 'WITHSCORES')
    local hits, members, packed = {}, {}, 0
    for index = 1, #found + 1, 2 do
      local member = found[index]
      if is_packable(member) then
        hits[#hits + 1] = { found[index + 1] + 0, costs.cost_of(member) }
        members[#hits] = member
      elseif hits[1] then -- A pack never spans another member.
        local first, last = 1, fill(hits, 1)
        while last do
          add(key, hits, first, last, id)
          call('ZREM', key, unpack(members, first, last))
          packed = packed + last - first
          first, last = last + 1, fill(hits, last + 1)
        end
        hits, members = {}, {}
      end
    end
    if packed > 0 then costs.set_extra(count, count.extra + packed) end
    count.members = count.members - packed
    return #found / 2
  end

  return { add = add, pack_old = pack_old }
end
