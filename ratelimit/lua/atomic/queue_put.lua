-- Append a message, and wake a consumer.
--
-- KEYS   see lib/deliveries.lua, then the receipt
-- ARGV   the body; see lib/receipts.lua
-- Reply  the message's id
--
-- uses: receipts bell deliveries

return once(function()
  local id = call('XADD', stream, '*', 'body', ARGV[1])
  ring(bell)
  return id
end)
