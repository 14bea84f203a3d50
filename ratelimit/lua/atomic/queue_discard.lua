-- Delete a dead letter.
--
-- KEYS   see lib/deliveries.lua, then the receipt
-- ARGV   the id; see lib/receipts.lua
-- Reply  '1', or '' if it is no dead letter
--
-- uses: receipts bell deliveries

return once(function()
  if call('ZREM', dead, ARGV[1]) == 0 then return '' end
  erase(ARGV[1])
  return '1'
end)
