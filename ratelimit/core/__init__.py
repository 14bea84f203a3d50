"""Rates, keys, decisions and the operations on them. No I/O and no framework."""
