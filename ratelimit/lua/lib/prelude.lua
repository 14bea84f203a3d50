-- Shared by every script. Time is whole microseconds, which `..` and `tostring` would round:
-- pass it to redis.call as a number, or write it with `digits`.
--
-- A script defines its functions anew on each run, and pays for each outer local that one uses. So
-- what few hits need waits inside a library function, and transport/scripts.py replaces each
-- top-level `local NAME = literal` with its value.

local call = redis.call

local function server_time()
  local time = call('TIME')
  return time[1] * 1000000 + time[2]
end

-- For a number that is not negative. In two parts, since '%d' has 32 bits on some servers.
-- '%.0f' would do, at three times the cost.
local function digits(number)
  local whole = number - number % 1
  local low = whole % 1000000000
  if low == whole then return string.format('%d', low) end
  return string.format('%d%09d', (whole - low) / 1000000000, low)
end
