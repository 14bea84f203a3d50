"""A lock, stock, a queue and a leaderboard, each operation one script on Redis."""

from ratelimit.atomic.hold import LockLost
from ratelimit.atomic.leaderboard import Leaderboard, Standing
from ratelimit.atomic.lock import Lock, LockTimeout
from ratelimit.atomic.queue import Counts, DeadLetter, Message, Queue
from ratelimit.atomic.stock import OrderConflict, Sale, Stock

__all__ = [
    "Counts",
    "DeadLetter",
    "Leaderboard",
    "Lock",
    "LockLost",
    "LockTimeout",
    "Message",
    "OrderConflict",
    "Queue",
    "Sale",
    "Standing",
    "Stock",
]
