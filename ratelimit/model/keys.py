"""Turn a caller's key into short, safe text that no other key shares.

An encoded key is its *subject*, the text that an operator would type, then `~` and one letter per
part where the key is not one plain string: `ada`, `42~i`, `ada|/login~tss`. Counts go by the whole
of it; bans and the command line go by the subject.
"""

import hashlib
import re
from typing import TypeAlias
from urllib.parse import quote, unquote
from uuid import UUID

KeyPart: TypeAlias = str | bytes | int | UUID
Key: TypeAlias = KeyPart | tuple[KeyPart, ...]

MAX_LENGTH = 128
MAX_PARTS = 16
MAX_SEEN = 10_000

_is_plain = re.compile(rf"[\w.:@/+=-]{{1,{MAX_LENGTH}}}", re.ASCII).fullmatch
_NEW_DIGEST = hashlib.blake2b(digest_size=16)
_seen_plain: set[str] = set()  # A look-up takes a tenth of the time of a match.


class FallbackKey(str):
    """An address that stands in for a missing key, apart from a user who is named like it."""

    __slots__ = ()


class Digest(str):
    """A hash that is stored in place of a long or secret key."""

    __slots__ = ()


def hashed(secret: str | bytes) -> str:
    """The key that `by_header` counts a header's value under, for `ban`, `reset` and the like.

    Args:
        secret: The value, such as an API key. For `Authorization`, leave out the scheme.
    """
    digest = _NEW_DIGEST.copy()  # Twice as quick as making one.
    digest.update(_bytes(secret))
    return Digest("#" + digest.hexdigest())


def encode_key(key: Key) -> str:
    """The text that the key is counted under."""
    if type(key) is str:
        if key in _seen_plain:
            return key
        if _is_plain(key):
            if len(_seen_plain) >= MAX_SEEN:
                _seen_plain.clear()
            _seen_plain.add(key)
            return key
    elif type(key) is Digest:
        return str(key)
    if isinstance(key, tuple):
        if len(key) > MAX_PARTS:
            raise ValueError(f"key must have at most {MAX_PARTS} parts, not {len(key)}")
        parts = [_encode_part(part) for part in key]
        subject = "|".join([text for text, _ in parts])
        kinds = "t" + "".join([kind for _, kind in parts])
    else:
        subject, kinds = _encode_part(key)
    if not subject:
        raise ValueError("key must not be empty")
    return subject if kinds == "s" else f"{subject}~{kinds}"


def subject_of(encoded: str) -> str:
    """An encoded key without the letters for its types."""
    return encoded.partition("~")[0]


def parts_of(encoded: str) -> list[str]:
    """The subject of each part of an encoded key."""
    return subject_of(encoded).split("|")


def readable(encoded: str) -> tuple[str, ...]:
    """The key's parts as they were given. They may hold control characters."""
    return tuple(unquote(part, errors="backslashreplace") for part in parts_of(encoded))


def _encode_part(part: KeyPart) -> tuple[str, str]:
    if isinstance(part, Digest):
        return str(part), "s"
    if isinstance(part, str):
        return _escape(part), "a" if isinstance(part, FallbackKey) else "s"
    if isinstance(part, bytes):
        return _escape(part), "b"
    if isinstance(part, int) and not isinstance(part, bool):
        return _escape(str(int(part))), "i"
    if isinstance(part, UUID):
        return str(part), "u"
    raise TypeError(
        f"key must be a str, bytes, int, UUID or a tuple of these, not {type(part).__name__}"
    )


def _escape(text: str | bytes) -> str:
    if type(text) is str and _is_plain(text):
        return text
    if len(text) <= MAX_LENGTH:
        escaped = quote(_bytes(text), safe=":@/+=").replace("~", "%7E")
        if len(escaped) <= MAX_LENGTH:
            return escaped
    return str(hashed(text))


def _bytes(text: str | bytes) -> bytes:
    return text.encode("utf-8", "surrogatepass") if isinstance(text, str) else text
