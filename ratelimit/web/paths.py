"""Match a path against many templates in a time that does not grow with their number."""

import re
from typing import Generic, TypeVar

T = TypeVar("T")

_PARAMETER = re.compile(r"(\{[^{}/]*\}|<[^<>/]*>|\*+)")
_ONE_SEGMENT = re.compile(
    r"\{\w*(:(str|int|float|uuid))?\}|<((string|str|int|float|uuid|slug):)?\w+>"
)


def segments(path: str) -> list[str]:
    """Split a path. Routers ignore doubled and final slashes, and Starlette a final newline."""
    return [segment for segment in path.removesuffix("\n").split("/") if segment]


class _Branch(Generic[T]):
    __slots__ = ("below", "children", "here")

    def __init__(self) -> None:
        self.children: dict[str | None, _Branch[T]] = {}  # None leads on from any segment.
        # Each value comes with its position in the order of adding.
        self.here: list[tuple[int, T]] = []  # Of templates that end here.
        self.below: list[tuple[int, T]] = []  # Of those that may match any path from here on.


class PathIndex(Generic[T]):
    """A tree of path segments, which narrows a path down to a few templates."""

    def __init__(self) -> None:
        self._root: _Branch[T] = _Branch()
        self._size = 0

    def add(self, template: str, value: T) -> None:
        """Keep a value under a template."""
        self._size += 1
        branch = self._root
        for segment in segments(template):
            parameters = _PARAMETER.findall(segment)
            if not all(map(_ONE_SEGMENT.fullmatch, parameters)):
                branch.below.append((self._size, value))
                return
            branch = branch.children.setdefault(None if parameters else segment, _Branch())
        branch.here.append((self._size, value))

    def candidates(self, parts: list[str]) -> list[T]:
        """The values whose templates may match, in the order in which they were added."""
        found = list(self._root.below)
        branches = [self._root]
        for part in parts:
            branches = [
                child
                for branch in branches
                for child in (branch.children.get(part), branch.children.get(None))
                if child
            ]
            if not branches:
                break
            for branch in branches:
                found += branch.below
        for branch in branches:
            found += branch.here
        return [value for _, value in sorted(found)]


class PathPatterns(Generic[T]):
    """`{id}` or `<id>` stands for one segment, and `*` or `{rest:path}` for anything."""

    def __init__(self) -> None:
        self._index: PathIndex[tuple[re.Pattern[str], T]] = PathIndex()

    def add(self, pattern: str, value: T) -> None:
        """Keep a value under a pattern."""
        self._index.add(pattern, (_compile(pattern), value))

    def matching(self, path: str) -> list[T]:
        """The values whose patterns match the path, in the order in which they were added."""
        parts = segments(path)
        plain = "/" + "/".join(parts)
        return [
            value
            for regex, value in self._index.candidates(parts)
            if regex.fullmatch(plain) or regex.fullmatch(plain + "/")
        ]


def check_pattern(pattern: str, argument: str) -> str:
    """The pattern, trimmed. Raises an error that names the argument if it is malformed."""
    if not isinstance(pattern, str) or not pattern.strip().startswith(("/", "*")):
        raise ValueError(f"{argument} must start with '/', as in '/api/*', not {pattern!r}")
    if re.search(r"[{}<>?]", _PARAMETER.sub("", pattern)):
        raise ValueError(f"{argument} {pattern!r} has an unclosed bracket or a query string")
    if re.search(r"[\s,;]/", pattern.strip()):
        raise ValueError(f"{argument} {pattern!r} holds several paths. Give them as a list.")
    if re.search(r"/:\w", pattern):
        raise ValueError(f"{argument} {pattern!r}: write a parameter as {{id}} or <id>, not :id")
    return pattern.strip()


def _compile(pattern: str) -> re.Pattern[str]:
    pieces = _PARAMETER.split("/" + "/".join(segments(pattern)))
    # The text between one wildcard and the next, each as a regex.
    stretches = [re.escape(pieces[0])]
    for parameter, text in zip(pieces[1::2], pieces[2::2], strict=True):
        if parameter.startswith(("*", "<path:")) or parameter.endswith(":path}"):
            stretches.append(re.escape(text))
        else:
            stretches[-1] += "[^/]+" + re.escape(text)
    # Atomic groups keep the time linear, however many wildcards there are.
    middle = "".join(f"(?>.*?{stretch})" for stretch in stretches[1:-1])
    last = f".*{stretches[-1]}" if len(stretches) > 1 else ""
    return re.compile(stretches[0] + middle + last, re.DOTALL)


def within(path: str, root: str) -> str:
    """An ASGI path without the mount path `root`, which only some servers include in it."""
    if root and path.startswith(root) and path[len(root) : len(root) + 1] in ("", "/"):
        return path[len(root) :]
    return path
