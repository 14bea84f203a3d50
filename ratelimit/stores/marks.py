"""A subject's bans, pauses and waiters. lua/lib/marks.lua does the same, and has the format."""

from ratelimit.model.counters import MANUAL, PAUSE, WAITING, scope_of
from ratelimit.model.hits import FOREVER, LINE_GRACE, SLOT_POLL, Check, Ticket

Marks = dict[str, int]  # Each mark's text, and when it ends.


def read_marks(check: Check, marks: Marks, now: int) -> None:
    """Fill in the check's ban and pause, and where it stands among those who wait."""
    policy = check.policy
    ends = [marks.get(scope, 0) for scope in policy.ban_scopes(check.key)]
    check.ban = time_left(max([0 if policy.shadow else marks.get(MANUAL, 0), *ends]), now)
    check.pause = time_left(marks.get(PAUSE + policy.owner, 0), now)

    ticket, line = check.ticket, _line_of(check)
    tail, others = ticket.end if ticket else 0, []
    for text, until in marks.items():
        if until > now and text.startswith(line):
            process, *numbers = text[len(line) :].split()
            first, end, cost = map(int, numbers)
            tail = max(tail, end)
            if not ticket or process != ticket.process:
                others.append((first, cost))
    check.tail = tail or now
    position = (ticket and ticket.position) or check.tail
    earlier = [(position - first, cost) for first, cost in others if first < position]
    # Processes' waiters may alternate, so no more than the distance can lie before us.
    check.ahead = min(sum(map(min, earlier)), max(earlier)[0]) if earlier else 0


def with_waiters(check: Check, ticket: Ticket, admitted: bool, marks: Marks, now: int) -> Marks:
    """The marks, with this process's entry in the line brought up to date."""
    own = f"{_line_of(check)}{ticket.process} "
    kept = {text: end for text, end in marks.items() if end > now and not text.startswith(own)}
    position = ticket.position or check.tail
    first = ticket.next or (check.tail if ticket.position else check.tail + ticket.cost)
    cost, back_in = ticket.behind, 0
    if not admitted:
        first, cost, back_in = min(first, position), cost + ticket.cost, check.pause
    for each in check.outcomes:
        wait = each.wait if not admitted else each.reset if each.remaining <= 0 else 0
        if wait != FOREVER:
            back_in = max(back_in, min(wait, SLOT_POLL) if each.counter.is_slots else wait)
    if cost:
        lapses = now + min(back_in, ticket.recheck) + LINE_GRACE
        kept[f"{own}{first} {check.tail + ticket.joining} {cost}"] = lapses
    return kept


def time_left(end: int, now: int) -> int:
    """How long until `end`, which may be past, or `FOREVER`."""
    return FOREVER if end == FOREVER else max(0, end - now)


def _line_of(check: Check) -> str:
    return f"{WAITING}{scope_of(check.policy.line, check.key)} "
