-- Runs many callers' calls in one script, each with its own reply or error.
--
-- ARGV[1]  the batch's number, or '' if its calls are safe to repeat by themselves. With a number,
--          the last key is the sender's note of which calls in its latest batch have been applied.
-- Then, for each call: its number of keys, its time, 'clock' or '', and the script's own values.

local NEVER, FOREVER, AGAIN = -1, 2 ^ 53, 0

local SKEW = 1000             -- how far behind the server a caller's time may be
local FAKE_CLOCK_TTL = 600000 -- extra life in ms for keys whose time may stand still
local NOTE_TTL = 10000
local WORK_LIMIT = 1000       -- log entries handled before the rest of a batch is sent back

local now, extra_ttl
local work = 0

local function ttl_until(time)
  return ceil((time - now) / 1000) + extra_ttl
end

-- `apply(first key, keys, first value, applied before)` returns a reply, and whether it wrote.
-- A call has `fixed` values of its own, and `per_key` more for each key.
local function each_call(fixed, per_key, apply)
  local batch, before = ARGV[1], ''
  if batch ~= '' then
    local noted, flags = string.match(call('GET', KEYS[#KEYS]) or '0 ', '(%d+) (%d*)')
    if tonumber(noted) > tonumber(batch) then return {} end -- a stray copy that no one awaits
    if noted == batch then before = flags end
  end

  local replies, flags, wrote, server = { nil }, batch ~= '' and {}, false, nil
  local index, key, value, last = 0, 1, 2, #ARGV
  while value <= last do
    index = index + 1
    local keys = tonumber(ARGV[value])
    now = tonumber(ARGV[value + 1])
    if ARGV[value + 2] == '' then
      server = server or server_time()
      if now > server then now = server elseif now < server - SKEW then now = server - SKEW end
      extra_ttl = 2
    else
      extra_ttl = FAKE_CLOCK_TTL
    end

    local repeated = before ~= '' and string.sub(before, index, index) == '1'
    local ok, reply, applied = true, AGAIN, false
    if repeated or work < WORK_LIMIT then
      ok, reply, applied = pcall(apply, key, keys, value + 3, repeated)
    end
    if not ok then reply = { err = type(reply) == 'table' and reply.err or tostring(reply) } end
    replies[index] = reply
    if flags then
      flags[index] = (repeated or applied) and '1' or '0'
      wrote = wrote or applied
    end
    key, value = key + keys, value + 3 + fixed + per_key * keys
  end

  if wrote then call('SET', KEYS[#KEYS], batch .. ' ' .. table.concat(flags), 'PX', NOTE_TTL) end
  return replies
end
