-- A bell is a list of at most one element, on which waiters block. Ringing it wakes one of them.

-- Longer than a waiter ever goes without trying again.
local BELL_MS = 5000

local function ring(bell)
  if call('EXISTS', bell) == 0 then
    call('RPUSH', bell, '')
    call('PEXPIRE', bell, BELL_MS)
  end
end
