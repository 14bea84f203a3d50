-- Runs many callers' calls in one script, each with its own answer or error.
--
-- ARGV   1  the sender's time, after a '+' if it must be taken on trust
--        2  how many keys each call has
--        then the shape, which all the calls share: a text for each of a call's keys;
--        then each call's own values
-- Reply  the answers, end to end and all of one length. One that starts with an error has failed,
--        and one that starts with AGAIN must be asked for again.
--
-- uses: idempotency

local FOREVER = 9007199254740992 -- 2^53, as an integer
local AGAIN = 'again'
local SHAPE = 2 -- the shape comes after this index of ARGV

local MAX_MARGIN = 1000000    -- how much longer than its window a hit may be made to count
local SKEW = 1000             -- how far behind the server a sender's time may be
local FAKE_CLOCK_TTL = 600000 -- extra life in ms for keys whose time may stand still
local WORK_LIMIT = 1000       -- log entries handled before the rest of a batch is sent back

local sent, keys_each = ARGV[1] + 0, ARGV[2] + 0 -- `tonumber` would read each twice.
local now, extra_ttl, work = sent, FAKE_CLOCK_TTL, 0
if string.byte(ARGV[1]) ~= 43 then -- '+'
  local server = server_time()
  if now > server then now = server elseif now < server - SKEW then now = server - SKEW end
  extra_ttl = 2
end

local function ttl_until(time)
  return math.ceil((time - now) / 1000) + extra_ttl
end

-- Give this to `once`. `apply(reply, at, key, value)` finds a call's keys and values after those
-- indexes of KEYS and ARGV, and writes its answer after `at`. It returns AGAIN if the call must be
-- made again.
local function each_call(values_each, answer_length, apply)
  local reply = { nil, nil, nil, nil, nil, nil, nil } -- sized for a lone hit
  local at, key = 0, 0
  for value = SHAPE + keys_each, #ARGV - 1, values_each do
    local ok, outcome = true, AGAIN
    if work < WORK_LIMIT then ok, outcome = pcall(apply, reply, at, key, value) end
    if not ok or outcome == AGAIN then
      for index = at + 2, at + answer_length do reply[index] = 0 end
      reply[at + 1] = ok and AGAIN
        or { err = type(outcome) == 'table' and outcome.err or tostring(outcome) }
    end
    at, key = at + answer_length, key + keys_each
  end
  return reply
end
