-- Runs many callers' calls in one script, each with its own answer or error.
--
-- ARGV   1  the batch's number, or '' if its calls are safe to repeat by themselves. With a number,
--           the last key is the sender's note of which calls in its latest batch have been applied.
--        2  the sender's time
--        3  'clock' if that must be taken on trust, or ''
--        4  how many keys each call has
--        then the shape, which all the calls share: a text for each of a call's keys;
--        then each call's own values
-- Reply  the answers, end to end and all of one length. One that starts with an error has failed,
--        and one that starts with AGAIN must be asked for again.

local NEVER, FOREVER, AGAIN = -1, 2 ^ 53, 'again'
local SHAPE = 4 -- the shape comes after this place in ARGV

local SKEW = 1000             -- how far behind the server a sender's time may be
local FAKE_CLOCK_TTL = 600000 -- extra life in ms for keys whose time may stand still
local NOTE_TTL = 10000
local WORK_LIMIT = 1000       -- log entries handled before the rest of a batch is sent back

local now, keys_each = tonumber(ARGV[2]), tonumber(ARGV[4])
local extra_ttl, work = FAKE_CLOCK_TTL, 0
if ARGV[3] == '' then
  local server = server_time()
  if now > server then now = server elseif now < server - SKEW then now = server - SKEW end
  extra_ttl = 2
end

local function ttl_until(time)
  return ceil((time - now) / 1000) + extra_ttl
end

-- `apply(reply, at, key, value, applied before)` finds its keys and values after those places in
-- KEYS and ARGV, and writes its answer after `at`. It returns whether it wrote to Redis, or AGAIN.
local function each_call(values_each, answer_length, apply)
  local batch, before, flags = ARGV[1], nil, nil
  if batch ~= '' then
    local noted, applied = string.match(call('GET', KEYS[#KEYS]) or '0 ', '(%d+) (%d*)')
    if tonumber(noted) > tonumber(batch) then return {} end -- a stray copy that no one awaits
    before, flags = noted == batch and applied, {}
  end

  local reply, wrote = { nil, nil, nil, nil, nil, nil, nil }, false -- sized for a lone hit
  local start = SHAPE + keys_each
  for n = 0, (#ARGV - start) / values_each - 1 do
    local repeated = before and string.sub(before, n + 1, n + 1) == '1'
    local at, ok, outcome = n * answer_length, true, AGAIN
    if repeated or work < WORK_LIMIT then
      ok, outcome = pcall(apply, reply, at, n * keys_each, start + n * values_each, repeated)
    end
    if not ok or outcome == AGAIN then
      for place = at + 2, at + answer_length do reply[place] = 0 end
      reply[at + 1] = ok and AGAIN
        or { err = type(outcome) == 'table' and outcome.err or tostring(outcome) }
    end
    if flags then
      flags[n + 1] = (repeated or outcome == true) and '1' or '0'
      wrote = wrote or outcome == true
    end
  end

  if wrote then call('SET', KEYS[#KEYS], batch .. ' ' .. table.concat(flags), 'PX', NOTE_TTL) end
  return reply
end
