-- Delete a message whose work is done.
--
-- KEYS   see lib/deliveries.lua, then the receipt
-- ARGV   the delivery; see lib/receipts.lua
-- Reply  '1', or '' if the delivery is over
--
-- uses: receipts bell deliveries

return once(function()
  local id = message_of(ARGV[1])
  if not id then return '' end
  erase(id)
  return '1'
end)
