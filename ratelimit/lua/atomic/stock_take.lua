-- Take a whole cart, or nothing.
--
-- KEYS   see lib/orders.lua
-- ARGV   see lib/orders.lua, then lib/receipts.lua
-- Reply  as `once_per_order` gives it; the answer is a cart of what is short, empty if taken
--
-- uses: receipts orders

local function take()
  local short = {}
  for item, amount in lines_of(ARGV[1]) do
    local missing = tonumber(amount) - level_of(item)
    if missing > 0 then short[#short + 1] = string.format('%s %.0f', item, missing) end
  end
  if #short == 0 then
    for item, amount in lines_of(ARGV[1]) do
      if call('HINCRBY', levels, item, '-' .. amount) == 0 then call('HDEL', levels, item) end
    end
  end
  return table.concat(short, ' ')
end

return once(function() return once_per_order('take', take) end)
