-- Ban or pause a subject. A ban by hand replaces one that is running, and a pause one that would
-- end sooner. A rule's ban does not.
--
-- KEYS   the subject's marks: see lib/marks.lua
-- ARGV   see lib/batch.lua. The shape is the length, which may be FOREVER. Per call: the mark
-- Reply  per call: the time left
--
-- uses: batch add_mark

local wanted = math.min(now + tonumber(ARGV[SHAPE + 1]), FOREVER)

return once(each_call, 1, 1, function(reply, at, keys, value)
  local key, mark = KEYS[keys + 1], ARGV[value + 1]
  local ends = tonumber(call('ZSCORE', key, mark)) or 0
  if ends <= now or mark == '*' or string.sub(mark, 1, 1) == '!' and wanted > ends then
    ends = wanted
    add_mark(key, mark, ends)
  end
  reply[at + 1] = ends == FOREVER and FOREVER or ends - now
end)
