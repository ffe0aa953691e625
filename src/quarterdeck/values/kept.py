"""Keeping a value in the journal, and bringing it back as it was."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter

from quarterdeck.core.errors import BadValue
from quarterdeck.values.codec import Json, decode, encode
from quarterdeck.values.declared import declared
from quarterdeck.values.forms import Builder
from quarterdeck.values.notes import Noter


class Kept(NamedTuple):
    """`data` is what people and models see. `form` is what else `restore` needs, or None."""

    data: Json
    form: Json = None


@dataclass(frozen=True, slots=True)
class Sourced:
    """A tool's result that was taken from a fuller answer. All three parts are journaled.

    Code and policies get the `value`. A model reads the `remark` after it. The `source` is plain
    data, for whoever passes the answer on.
    """

    value: Any
    remark: str
    source: Json


def noted(form: Json, part: Literal["remark", "source"]) -> Json:
    """That part of a result that was `Sourced`, or None."""
    return next((note[part] for note in form or () if part in note), None)


def keep(value: Any, adapter: TypeAdapter[Any] | None, name: str) -> Kept:
    """What to journal for what a function returned. Raises `BadValue` if it would not come back.

    A value that is not of the declared type yet, such as a dict for a model, is validated here,
    once. One that is not valid comes back as plain data.
    """
    if adapter is None:
        return Kept(encode(value, name, is_new=True))
    return whole(keep_result(value, adapter, name))


def keep_result(value: Any, adapter: TypeAdapter[Any] | None, name: str = "result") -> Kept:
    """`keep` for a tool's result, which a model can read even if code cannot have it back."""
    if isinstance(value, Kept):  # a recorded result, which was validated when it was new
        return value
    if isinstance(value, Sourced):
        note = {"at": [], "remark": value.remark, "source": value.source}
        return Kept(encode(value.value, name, is_new=True), [note])
    data = encode(value, name, is_new=True)
    if adapter is None:
        return Kept(data)
    try:
        try:
            valid = conform(value, adapter, strict=False)
        except ValueError:  # such as another class with the same fields
            valid = conform(decode(data), adapter, strict=False)
        own = data if valid is value else encode(valid, name, is_new=True)
    except Exception:  # the function has done its work, whatever a validator raises
        return Kept(data, [{"at": [], "is": "data"}])
    notes = [] if own == data else [{"at": [], "data": own}]
    types = declared(adapter)
    return Kept(data, notes + Noter(types, name).notes(valid, decode(own), types.root) or None)


def keep_output(value: Any, adapter: TypeAdapter[Any] | None, name: str, valid: bool) -> Kept:
    """`keep` for a team's output. Unless it is known to be `valid`, it may raise ValueError."""
    if adapter is None:
        return Kept(encode(value, name, is_new=True))
    value = value if valid else conform(value, adapter)
    data = encode(value, name, is_new=True)
    types = declared(adapter)
    # A team validates only a model's text or its own state, both of which are in the journal.
    noter = Noter(types, name, bare=valid)
    return whole(Kept(data, noter.notes(value, decode(data), types.root) or None))


def restore(data: Json, adapter: TypeAdapter[Any] | None, form: Json = None) -> Any:
    """A journaled value as its declared type, or as plain data if it does not fit that type.

    Live and replayed values both come through here, so code sees the same thing either way.
    Raises `BadValue` if a part of it was not kept, or was of a class that is gone.
    """
    value = decode(data)
    if adapter is None:
        return value
    types = declared(adapter)
    return Builder(types, form).build(value, types.root)


def conform(value: Any, adapter: TypeAdapter[Any], strict: bool | None = None) -> Any:
    """A value as its declared type, or ValueError. An instance of a model is valid already."""
    validator = declared(adapter).sparing_instances or adapter
    return validator.validate_python(value, strict=strict, by_alias=True, by_name=True)


def whole(kept: Kept) -> Kept:
    """`kept`, or `BadValue` if it lacks a part of its value."""
    for note in kept.form or ():
        if "lost" in note:
            raise BadValue(note["lost"])
    return kept
