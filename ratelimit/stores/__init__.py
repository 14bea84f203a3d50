"""Where counts are kept: Redis, SQLite or memory."""
