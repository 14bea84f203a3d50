"""Play access logs through a limit, to see what it would have refused."""
