-- Read an item's level.
--
-- KEYS   the levels
-- ARGV   the item
-- Reply  its units, as text

return call('HGET', KEYS[1], ARGV[1]) or '0'
