-- Read a member and its neighbours, highest first. Equal scores share a rank.
--
-- KEYS   the board
-- ARGV   the member, how many neighbours on each side
-- Reply  per member: a list of its rank, its name and its score as text; none if it is not there

local board, reach = KEYS[1], tonumber(ARGV[2])
local position = call('ZREVRANK', board, ARGV[1])
if not position then return {} end

local first = math.max(0, position - reach)
local found = call('ZREVRANGE', board, first, position + reach, 'WITHSCORES')
local rank = call('ZCOUNT', board, '(' .. found[2], '+inf') + 1
local entries = {}
for i = 1, #found / 2 do
  local score = found[2 * i]
  if i > 1 and score ~= found[2 * i - 2] then rank = first + i end
  entries[i] = { rank, found[2 * i - 1], score }
end
return entries
