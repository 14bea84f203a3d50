"""Match a key as an operator types it to the subjects that it may be stored under."""

import ipaddress
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from uuid import UUID

import click

from ratelimit.cli.invocation import users_input
from ratelimit.model.keys import MAX_PARTS, encode_key, hashed, parts_of
from ratelimit.model.stored import CountId
from ratelimit.runtime.drivers import run
from ratelimit.runtime.wrapping import F
from ratelimit.stores.base import Store
from ratelimit.web.address import client_at, spellings
from ratelimit.web.keys import normalized

_is_digest = re.compile(r"#[0-9a-f]{32}").fullmatch
# A hash would not hide a number this short, since all of them can be tried.
_is_short_number = re.compile(r"[0-9]{1,12}").fullmatch
_SCHEME = re.compile(r"^(?:bearer|basic|token) +", re.IGNORECASE)


def secret_option(command: F) -> F:
    """Add `--secret` and `--plain` to a command that writes a key to the store."""
    return click.option(
        "--secret/--plain",
        default=None,
        help="Whether KEY is an API key or token, of which only the hash is stored. "
        "[default: go by the key's counts, or else ask]",
    )(command)


class _TypedPart:
    """One part of a key, with its plain forms and its hashed form, since it may be a secret."""

    def __init__(self, typed: str, secret: bool | None) -> None:
        self.text = text = typed.strip()
        if not text:
            raise ValueError("key must not be empty")
        token = _SCHEME.sub("", text)  # Of an Authorization header, `by_header` counts the token.
        self.digest = text if _is_digest(text) else str(hashed(token))
        is_secret = secret or _is_digest(text) or (token != text and secret is None)
        self.plain = set() if is_secret else _plain_forms(text)
        folded = normalized(text)
        self.folded = {encode_key(folded)} if self.plain and folded else set()
        self.forms = {self.digest, *self.plain, *self.folded}
        if not secret:  # An app may have counted it with its spaces, or hashed all of it.
            self.forms |= {encode_key(typed), str(hashed(typed))}

    @property
    def is_ambiguous(self) -> bool:
        """Whether its text alone leaves open which form to store."""
        is_address = client_at(self.text.removesuffix("/64")).ip is not None
        return bool(self.plain - {self.digest}) and not (is_address or _is_short_number(self.text))


def _plain_forms(text: str) -> set[str]:
    forms = {*spellings(text)}
    if ":" in text and text.endswith("/64"):
        forms.add(spellings(text.removesuffix("/64"))[-1])
    if "-" in text:
        with suppress(ValueError):
            forms.add(str(UUID(text)))
    return forms


class TypedKey:
    """A key from the command line.

    Args:
        words: Its parts. There are several in a compound key.
        secret: True for `--secret`, False for `--plain`, and None if neither was given.
    """

    def __init__(self, words: Sequence[str], secret: bool | None = None) -> None:
        if len(words) > MAX_PARTS:
            raise click.UsageError(f"key must have at most {MAX_PARTS} parts, not {len(words)}")
        if secret and len(words) > 1:
            raise click.UsageError("--secret takes a key of one word")
        self._secret = secret
        with users_input():
            self._parts = [_TypedPart(word, secret) for word in words]

    def find(self, store: Store) -> list[CountId]:
        """The counts and bans of this key, and of compound keys that hold it.

        The store lists its keys and compares them in this process, so no secret is sent to it.
        """
        return [id for id in run(store.find(self._parts[0].forms)) if self.match(id.key)]

    def match(self, encoded: str) -> str:
        """The consecutive parts of a stored key that this key spells, or "" if there are none."""
        stored, length = parts_of(encoded), len(self._parts)
        for start in range(len(stored) - length + 1):
            candidate = stored[start : start + length]
            if all(each in part.forms for each, part in zip(candidate, self._parts, strict=True)):
                return "|".join(candidate)
        return ""

    def is_covered_by(self, subject: str) -> bool:
        """Whether a subject holds this key, or is one of its parts."""
        return bool(self.match(subject)) or any(subject in part.forms for part in self._parts)

    def subjects_to_write(self, stored_keys: Iterable[str]) -> list[str]:
        """The forms to store a ban or an override under: those in use, or else those asked for.

        A compound key that is not in use has none. Raises `UsageError` for a key that may be a
        secret, unless there is a terminal to ask on.
        """
        in_use = {self.match(key) for key in stored_keys} - {""}
        if len(self._parts) > 1:
            return sorted(in_use)
        (part,) = self._parts
        if in_use & (part.plain | part.folded):
            return sorted(in_use | part.plain)
        if in_use and self._secret is not False:
            return sorted(in_use)
        _refuse_network(part.text)
        if not part.plain or (self._secret is None and part.is_ambiguous and _ask_if_secret()):
            return [part.digest]
        return sorted(part.plain | part.folded)


def _ask_if_secret() -> bool:
    problem = "that key has no counts to show whether it is a secret"
    if not (sys.stdin and sys.stdin.isatty()):
        raise click.UsageError(
            f"{problem}, so nothing was stored. Add --secret for an API key or token that "
            "by_header or hashed() counts, or --plain for any other key"
        )
    question = f"{problem.capitalize()}. Is it an API key or token that the app counts by its hash?"
    return click.confirm(question, default=None, err=True)


def _refuse_network(text: str) -> None:
    try:
        network = ipaddress.ip_network(text, strict=False)
    except ValueError:
        return
    if "/" in text and network.prefixlen != 64:
        raise click.UsageError(f"a key is one address or one IPv6 /64, not the network {text}")
