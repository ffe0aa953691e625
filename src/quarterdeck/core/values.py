"""Keeping a value in the journal, and bringing it back as it was."""

from __future__ import annotations

from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from quarterdeck.core.codec import Json, decode, encode


class Kept(NamedTuple):
    """`data` is what people and models see. `form` is what else `restore` needs, or None."""

    data: Json
    form: Json = None


def keep(value: Any, adapter: TypeAdapter[Any] | None, name: str) -> Kept:
    """What to journal for a value of a declared type. Raises `BadValue`."""
    return Kept(encode(value, name))


def restore(data: Json, adapter: TypeAdapter[Any] | None, form: Json = None) -> Any:
    """A journaled value as its declared type, or as plain data if it does not fit that type.

    Live and replayed values both come through here, so code sees the same thing either way.
    """
    value = decode(data)
    if adapter is None:
        return value
    try:
        return adapter.validate_python(value, strict=False, by_alias=False, by_name=True)
    except ValidationError:
        return value
