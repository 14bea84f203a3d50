-- Add, replace or clear one of an operator's settings: a ban by hand, or an override.
-- Workers follow the changes by reading the first key from the last version that they saw.
--
-- KEYS   three sorted sets:
--          `EPOCH VERSION ENDS NAME<tab>VALUE` for each setting, scored by its version
--          each name, scored by its version
--          each name, scored by when it may be forgotten
-- ARGV   see lib/batch.lua. The shape is three ''. Per call: the name, the value or '', the length
-- Reply  per call: the version, or 0 if there was nothing to clear; and when the setting ends
--
-- uses: batch

local CHANGE_LIFETIME = 600000000 -- how long workers have to learn that a setting was replaced
local MAX_FORGOTTEN = 100

return once(each_call, 3, 2, function(reply, at, key, value)
  local settings, versions, deadlines = KEYS[key + 1], KEYS[key + 2], KEYS[key + 3]
  local name, text, length = ARGV[value + 1], ARGV[value + 2], tonumber(ARGV[value + 3])

  local function forget(old)
    local version = call('ZSCORE', versions, old)
    if not version then return false end
    call('ZREMRANGEBYSCORE', settings, version, version)
    call('ZREM', versions, old)
    return call('ZREM', deadlines, old)
  end

  local epoch, latest = string.match(call('ZRANGE', settings, -1, -1)[1] or '', '(%d+) (%d+)')
  local version = math.max((tonumber(latest) or 0) + 1, server_time())
  local ends = math.min(now + length, FOREVER)
  local replaces = forget(name)
  reply[at + 1], reply[at + 2] = 0, ends
  if text == '' and not replaces then return end

  local fields = { epoch or digits(version), digits(version), digits(ends), name .. '\t' .. text }
  call('ZADD', settings, version, table.concat(fields, ' '))
  call('ZADD', versions, version, name)
  call('ZADD', deadlines, replaces and math.max(ends, now + CHANGE_LIFETIME) or ends, name)
  for _, old in ipairs(call('ZRANGEBYSCORE', deadlines, 0, now, 'LIMIT', 0, MAX_FORGOTTEN)) do
    forget(old)
  end
  local last = tonumber(call('ZRANGE', deadlines, -1, -1, 'WITHSCORES')[2])
  for _, each in ipairs({ settings, versions, deadlines }) do
    if last == FOREVER then call('PERSIST', each) else call('PEXPIRE', each, ttl_until(last)) end
  end
  reply[at + 1] = version
end)
