"""Names and values, as a command line or a URL gives them."""

from __future__ import annotations

from collections.abc import Sequence

from quarterdeck.core.errors import UsageError
from quarterdeck.values.codec import Json, loads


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
