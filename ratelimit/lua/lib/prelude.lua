-- Shared by every script. Time is whole microseconds, which `..` and `tostring` would round:
-- pass it to redis.call as a number, or write it with `digits`.

local call, tonumber = redis.call, tonumber
local ceil, max, min = math.ceil, math.max, math.min

local function server_time()
  local time = call('TIME')
  return time[1] * 1000000 + time[2]
end

-- Not '%d', which overflows on a 32-bit server.
local function digits(number)
  return string.format('%.0f', number)
end
