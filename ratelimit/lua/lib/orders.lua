-- An order is a hash: the `request`, its first `answer`, and once given back, `returned`.
-- A cart is text: each item and its amount, with a space between any two.
--
-- KEYS   the levels: a hash of item to units; the order, if it has an id; the receipt
-- ARGV   first two: the cart, and the milliseconds to remember the order

local MAX_LEVEL = 2 ^ 53 - 1

local levels, order = KEYS[1], #KEYS == 3 and KEYS[2]

local function lines_of(cart)
  return string.gmatch(cart, '(%S+) (%d+)')
end

local function level_of(item)
  return tonumber(call('HGET', levels, item)) or 0
end

local function has_room_for(cart)
  for item, amount in lines_of(cart) do
    if tonumber(amount) > MAX_LEVEL - level_of(item) then return false end
  end
  return true
end

-- Gives 'new', 'repeated' or 'returned', and then the first answer. Gives 'conflict' if the order
-- was for something else, and 'full' if `operation` has no answer.
local function once_per_order(verb, operation)
  local request = verb .. ' ' .. ARGV[1]
  local known = order and call('HMGET', order, 'request', 'answer', 'returned') or {}
  if known[1] then
    if known[1] ~= request then return 'conflict' end
    return (known[3] and 'returned ' or 'repeated ') .. known[2]
  end
  local answer = operation()
  if not answer then return 'full' end
  if order then
    call('HSET', order, 'request', request, 'answer', answer)
    call('PEXPIRE', order, ARGV[2])
  end
  return 'new ' .. answer
end
