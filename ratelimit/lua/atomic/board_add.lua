-- Add points to a member's score.
--
-- KEYS   the board, the receipt
-- ARGV   the member, the points; see lib/receipts.lua
-- Reply  the new score as text, or '' if it would be too far from 0 to be exact
--
-- uses: receipts

return once(function()
  local score = tonumber(call('ZSCORE', KEYS[1], ARGV[1])) or 0
  if math.abs(score + tonumber(ARGV[2])) >= 2 ^ 53 then return '' end
  return call('ZINCRBY', KEYS[1], ARGV[2], ARGV[1])
end)
