"""Redis: scripts, the runner that sends them, and the limiter's store on top."""
