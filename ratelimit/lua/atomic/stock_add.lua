-- Add units of one item.
--
-- KEYS   see lib/orders.lua
-- ARGV   see lib/orders.lua, then lib/receipts.lua
-- Reply  as `once_per_order` gives it; the answer is the new level
--
-- uses: receipts orders

local function add()
  if not has_room_for(ARGV[1]) then return nil end
  local item, amount = lines_of(ARGV[1])()
  if amount ~= '0' then call('HINCRBY', levels, item, amount) end
  return call('HGET', levels, item) or '0'
end

return once(function() return once_per_order('add', add) end)
