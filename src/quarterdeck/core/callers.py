"""Finding a caller by some of its fields, as a program, a command line or a person gives them.

Erasing matches fields exactly. Lists and exports ignore case and outer spaces, and also take a
caller as the console shows it, so that they miss nothing of one customer's.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Sequence

from quarterdeck.core.errors import UsageError
from quarterdeck.values.codec import Json, encode, fingerprint, loads, plain, to_text

_BETWEEN_FIELDS = " · "
_NAMED = re.compile(r"([\w.-]+): (.*)", re.DOTALL)


def fields_of(caller: Json) -> Iterable[tuple[str | None, Json]]:
    """The fields of an encoded caller. One without fields counts as a single one, with no name."""
    value = plain(caller)
    return value.items() if type(value) is dict and value else [(None, value)]


def loosely(value: Json) -> str:
    """A field's value as text, since a command line or a URL cannot tell 7 from "7"."""
    return to_text(value).strip().casefold()


def field_hashes(caller: Json) -> tuple[str, ...]:
    """A hash of each field of an encoded caller, exactly as it is spelled."""
    if caller is None:
        return ()
    return tuple(
        fingerprint([name, part if type(part) in (dict, list) else to_text(part)])
        for name, part in fields_of(caller)
    )


def caller_hashes(caller: Json) -> tuple[str, ...]:
    """All that an encoded caller is found by: its `field_hashes`, and any `wanted_fields`."""
    if caller is None:
        return ()
    hashes = list(field_hashes(caller))
    for name, part in fields_of(caller):
        hashes += map(_loose_hash, loosely(part).split(_BETWEEN_FIELDS))
        hashes += _as_shown(part) if name is None else [_loose_hash(part, name)]
    return tuple(dict.fromkeys(hashes))


def wanted_fields(caller: object) -> tuple[str, ...]:
    """The hashes that a caller must have to be listed as this one. None matches every caller."""
    if caller is None:
        return ()
    hashes: list[str] = []
    for name, part in fields_of(encoded_filter(caller)):
        hashes += _as_shown(part) if name is None else [_loose_hash(part, name)]
    return tuple(hashes)


def encoded_filter(caller: object) -> Json:
    """Refuses a caller with no fields, since every caller has all of those."""
    encoded = encode(caller, "caller")
    if encoded == {}:
        raise UsageError('Give at least one field of the caller, such as {"email": "…"}.')
    return encoded


def _as_shown(value: Json) -> list[str]:
    """The hashes for text such as "ada@example.com · 7", or "email: ada@example.com · shop: 7"."""
    hashes = []
    for piece in loosely(value).split(_BETWEEN_FIELDS):
        named = _NAMED.fullmatch(piece.strip())
        hashes.append(_loose_hash(named[2], named[1]) if named else _loose_hash(piece))
    return hashes


def _loose_hash(value: Json, name: str | None = None) -> str:
    """Without a name, it stands for this value in any field."""
    is_nested = type(value) in (dict, list)
    return fingerprint(["loose", name and name.casefold(), value if is_nested else loosely(value)])


def parse_caller(given: Sequence[str] | None, flag: str = "caller") -> Json:
    """A caller from NAME=VALUE texts or JSON. One text that is neither is the whole caller."""
    if not given:
        return None
    if len(given) == 1 and given[0].startswith('"'):
        with contextlib.suppress(ValueError):
            return loads(given[0])
    is_text = len(given) == 1 and "=" not in given[0] and not given[0].lstrip().startswith("{")
    return given[0] if is_text else pairs(given, flag)


def pairs(given: Sequence[str] | None, flag: str) -> dict[str, Json]:
    """NAME=VALUE options, whose values stay text, and JSON objects, merged in order."""
    merged: dict[str, Json] = {}
    for text in given or ():
        name, equals, value = text.partition("=")
        if text.lstrip().startswith("{"):
            try:
                merged |= loads(text)
            except ValueError as error:
                raise UsageError(f"{flag} {text!r:.80} is not valid JSON: {error}.") from None
        elif equals and name.strip():
            merged[name.strip()] = value
        else:
            raise UsageError(f"{flag} takes NAME=VALUE or a JSON object, not {text!r:.80}.")
    return merged
