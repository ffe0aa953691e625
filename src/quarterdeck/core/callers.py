"""Finding a caller by some of its fields, as a command line or a URL gives them."""

from __future__ import annotations

from collections.abc import Sequence

from quarterdeck.core.errors import UsageError
from quarterdeck.values.codec import Json, encode, fingerprint, loads, plain, to_text


def field_hashes(caller: Json) -> tuple[str, ...]:
    """A hash of each field of an encoded caller. One without fields counts as a single field.

    Values are compared as text, since a command line or a URL cannot tell 7 from "7".
    """
    if caller is None:
        return ()
    value = plain(caller)
    fields = value.items() if type(value) is dict and value else [(None, value)]
    return tuple(
        fingerprint([name, part if type(part) in (dict, list) else to_text(part)])
        for name, part in fields
    )


def wanted_fields(caller: object) -> tuple[str, ...]:
    """The hashes that a caller must have to match this one. None matches every caller."""
    encoded = encode(caller, "caller")
    if encoded == {}:
        raise UsageError('Give at least one field of the caller, such as {"email": "…"}.')
    return field_hashes(encoded)


def parse_caller(given: Sequence[str] | None, flag: str = "caller") -> Json:
    """A caller from NAME=VALUE texts or JSON. One text that is neither is the whole caller."""
    if not given:
        return None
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
