"""The `ratelimit` command. It needs the `cli` extra, and nothing of the user's app."""
