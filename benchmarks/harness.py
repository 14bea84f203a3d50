"""Run contenders in turn, round after round, and report medians and ratios."""

import os
import statistics

ROUNDS = int(os.environ.get("ROUNDS", 5))


def interleaved(contenders, rounds=ROUNDS):
    """Each contender is a function that returns a dict of figures. Gives each figure's median.

    The order turns each round, so that the machine's noise falls on all alike.
    """
    names = list(contenders)
    samples = {name: [] for name in names}
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            samples[name].append(contenders[name]())
    return {
        name: {figure: statistics.median(run[figure] for run in runs) for figure in runs[0]}
        for name, runs in samples.items()
    }


def p99(samples):
    return sorted(samples)[int(len(samples) * 0.99)]


class Report:
    def __init__(self):
        self.targets = []

    def table(self, title, results):
        """`results` maps each row's name to its figures, as `interleaved` gives them."""
        columns = list(dict.fromkeys(figure for row in results.values() for figure in row))
        width = max(map(len, results))
        print(f"\n{title}\n  {'':{width}}" + "".join(f"{column:>16}" for column in columns))
        for name, row in results.items():
            cells = [_number(row[column]) if column in row else "" for column in columns]
            print(f"  {name:{width}}" + "".join(f"{cell:>16}" for cell in cells), flush=True)

    def target(self, what, measured, *, at_least=None, at_most=None, floor=None):
        """`floor` is the same figure for a contender of floors.py."""
        met = measured >= at_least if at_most is None else measured <= at_most
        goal = f">= {_number(at_least)}" if at_most is None else f"<= {_number(at_most)}"
        goal += "" if floor is None else f", floor {_number(floor)}"
        line = f"{'met   ' if met else 'MISSED'} {what}: {_number(measured)} (target {goal})"
        self.targets.append(line)
        print(f"  {line}", flush=True)

    def compare(self, results, what, figure_of, **goal):
        """A target for the row "ours", beside the same figure for the row "floor"."""
        self.target(what, figure_of(results["ours"]), floor=figure_of(results["floor"]), **goal)

    def summary(self):
        print("\nTargets", *self.targets, sep="\n  ")


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
