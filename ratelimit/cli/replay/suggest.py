"""The smallest limits that would have left nearly all clients untouched."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from ratelimit.cli.replay.simulation import Simulation
from ratelimit.cli.replay.traffic import Traffic
from ratelimit.model.rates import DAY, SECOND

WINDOWS = {"second": SECOND, "minute": 60 * SECOND, "hour": 3600 * SECOND, "day": DAY}
# The percentage of clients left untouched, and for it, one in how many may be refused.
SHARES = {99.0: 100, 99.9: 1000}


class Suggestion(NamedTuple):
    """The smallest limit per unit of time that refuses nothing to a percentage of clients."""

    per: str
    untouched: float
    limit: str


Peak = tuple[int, Sequence[int]]  # A client's most requests in any one window, and its times.


def suggest(traffic: Traffic, algorithm: str) -> Iterator[Suggestion]:
    """A suggestion for each unit of time that the log covers, and each of `SHARES`."""
    for unit, window in WINDOWS.items():
        if window > max(SECOND, traffic.end - traffic.start):
            break  # A log says nothing of a window that it does not fill.
        peaks = [
            (_peak(times, window), times) for _, times in traffic.by_client() if len(times) > 1
        ]
        peaks.sort(key=lambda peak: -peak[0])
        for share, one_in in SHARES.items():
            amount = _least_amount(peaks, traffic.clients // one_in, unit, algorithm)
            yield Suggestion(unit, share, f"{amount}/{unit}")


def _peak(times: Sequence[int], window: int) -> int:
    """The most requests in any one window. Each request can raise the peak by at most one."""
    peak = 0
    for index, time in enumerate(times):
        if time - times[index - peak] < window:
            peak += 1
    return peak


def _least_amount(peaks: list[Peak], tolerated: int, unit: str, algorithm: str) -> int:
    """The least that refuses at most `tolerated` clients."""
    exact = peaks[tolerated][0] if tolerated < len(peaks) else 1
    if algorithm == "sliding_window":
        return exact
    # A limit as high as a client's peak never refuses it. A sliding counter adds up two windows,
    # so it may need twice the peak.
    slack = 2 if algorithm == "sliding_counter" else 1

    def is_enough(amount: int) -> bool:
        simulation = Simulation(f"{amount}/{unit}", algorithm)
        at_risk = takewhile(lambda peak: slack * peak[0] > amount, peaks)
        refused = (
            True for _, times in at_risk if next(simulation.refusals(times), None) is not None
        )
        return not any(islice(refused, tolerated, None))

    return bisect_left(range(slack * exact), True, lo=1, key=is_enough)
