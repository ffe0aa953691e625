"""A call's arguments after their one validation: kept, brought back, edited and compared."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import BaseModel, Secret, TypeAdapter, ValidationError

from quarterdeck.core.errors import BadValue
from quarterdeck.core.replies import parse_arguments
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.keys import with_numbers_read
from quarterdeck.tools.tool import Tool, own_copy
from quarterdeck.values.codec import Json, decode, dumps, encode
from quarterdeck.values.declared import (
    NO_DEFAULT,
    declared,
    is_record,
    parts_of,
)
from quarterdeck.values.defaults import Essence, is_default, made_by_factories
from quarterdeck.values.forms import Builder, Note, Path, step
from quarterdeck.values.kept import Kept
from quarterdeck.values.notes import Noter
from quarterdeck.values.revision import Reviser, spelled_alike


class Edited(NamedTuple):
    """`converted` names the changes that a validator turned into another value than was typed."""

    args: Arguments
    converted: tuple[str, ...]


class _WithMade(dict[str, Any]):
    """Arguments that know which of their parts a default factory made."""

    made: Collection[Path] = ()


def validate(parameters: TypeAdapter[Any], raw: Any) -> Arguments:
    """The one validation of a call's arguments. Raises ValueError."""
    types = declared(parameters)
    validator = types.sparing_instances or parameters.validator
    try:
        args: Arguments = validator.validate_python(raw, by_alias=True, by_name=True)
    except ValidationError as error:
        try:
            if encode(raw) != raw:
                raise
            # A strict type takes a date or a Decimal as text only in JSON.
            args = parameters.validate_json(dumps(raw), by_alias=True, by_name=True)
        except BadValue:
            raise error from None
        except ValidationError as as_json:
            if as_json.error_count() < error.error_count() and as_json.errors()[0]["loc"]:
                raise as_json from None
            raise error from None
    if not types.has_factories:
        return args
    return _marked(args, set(made_by_factories(types, args, raw, types.root, ())))


def keep(tool: Tool, args: Arguments) -> Kept:
    """What to journal for valid arguments. Raises ValueError or `BadValue` if they cannot be."""
    data = encode(dict(args), "arguments", is_new=True)
    if tool.parameters is None:
        return Kept(data)
    types = declared(tool.parameters)
    fields = types.fields(types.root)
    for name, value in args.items():
        require_finite(value, name, fields[name].default if name in fields else NO_DEFAULT)
    if types.is_flat:
        return Kept(data)
    noter = Noter(types, "arguments", exact=True)
    shown = decode(data)
    notes = noter.notes_on_fields(args, shown, types.root)
    if noter.widened:  # a person must see every field that the tool will get
        data = encode(shown, "arguments", is_new=True)
    notes += [{"at": list(at), "made": True} for at in sorted(_made_in(args), key=str)]
    return Kept(data, notes or None)


def require_finite(value: object, path: str, default: object = NO_DEFAULT) -> None:
    """Raise ValueError for NaN or an infinity at any depth: NaN passes `if amount > limit`.

    A `default` such as `limit: float = math.inf` is the developer's own, and stands.
    """
    if isinstance(value, str | int) or value is default:
        return
    if isinstance(value, float | Decimal):
        is_finite = value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)
        if not is_finite and repr(value) != repr(default):
            raise ValueError(f"{path:.200}: {value} is not a finite number")
    elif isinstance(value, Secret):
        require_finite(value.get_secret_value(), path)
    elif is_record(value):
        defaults = _defaults_of(value)
        for name, part in parts_of(value).items():
            require_finite(part, f"{path:.200}.{name}", defaults.get(name, NO_DEFAULT))
    elif isinstance(value, Mapping):
        for key, part in value.items():
            require_finite(key, path)
            require_finite(part, f"{path:.200}.{key}")
    elif isinstance(value, list | tuple | set | frozenset):
        for number, part in enumerate(value):
            require_finite(part, f"{path:.200}[{number}]")


def _defaults_of(record: Any) -> dict[str, object]:
    if isinstance(record, BaseModel):
        return {name: field.default for name, field in type(record).model_fields.items()}
    return {field.name: field.default for field in dataclasses.fields(record)}


def restore(tool: Tool, kept: Kept, given: str | Arguments | None = None) -> Arguments:
    """The arguments that were kept. Raises `BadValue` if the tool no longer takes them.

    One that the journal does not hold whole, such as a secret, is taken from the call as it was
    `given`, which replay brings back.
    """
    data: dict[str, Any] = decode(kept.data)
    if tool.parameters is None:
        with contextlib.suppress(ValueError):  # a JSON Schema converts nothing, but adds defaults
            return tool.validate(data)
        return data
    types = declared(tool.parameters)
    notes = kept.form or ()
    fields = types.fields(types.root)
    missing = [name for name, field in fields.items() if field.required and name not in data]
    if odd := missing + [name for name in data if name not in fields]:
        raise BadValue(
            f"The stored call to '{tool.name}' and the tool differ in {', '.join(odd)}. "
            "Give a new argument a default, and keep an old one until its calls have ended."
        )
    lost = {note["at"][0]: note for note in notes if "lost" in note}
    usable = [note for note in notes if note["at"][0] not in lost]
    args = Builder(types, usable).fill(data, types.root, ())
    for name, note in lost.items():
        args[name] = _given_again(tool, name, given, data[name], note)
    added = {(name,) for name, field in fields.items() if field.factory and name not in data}
    return _marked(args, places_made(kept) | added)


def places_made(kept: Kept) -> set[Path]:
    """The places in a call's kept arguments that a default factory filled."""
    return {tuple(note["at"]) for note in kept.form or () if "made" in note}


def edit(tool: Tool, args: Arguments, changes: Arguments) -> Edited:
    """Valid arguments with a person's changes, or ValueError."""
    if tool.parameters is None:
        return Edited(tool.validate({**args, **changes}), ())
    types = declared(tool.parameters)
    names = {key: name for name, field in types.fields(types.root).items() for key in field.keys}
    changes = {names.get(key, key): value for key, value in changes.items()}
    changes = {n: v for n, v in changes.items() if n not in args or not spelled_alike(args[n], v)}
    if not changes:
        return Edited(args, ())
    new = {**args, **changes}
    edited = Reviser(types, spelled_alike).revise(types.root, dict(args), own_copy(new))
    for note in keep(tool, edited).form or ():
        if "lost" in note and note["at"][0] in changes:
            raise ValueError(f"{note['at'][0]} cannot be edited, since it is not stored whole")
    made = {at for at in _made_in(args) if spelled_alike(_at(args, at), _at(edited, at))}
    made |= {
        at
        for at in made_by_factories(types, edited, new, types.root, ())
        if at[0] in changes and _at(args, at) is None
    }
    converted = tuple(name for name in changes if not _as_typed(edited[name], changes[name]))
    return Edited(_marked(edited, made), converted)


def identity(tool: Tool, args: Arguments, context: Context | None = None) -> Json:
    """What makes two calls to a tool the same call. `context` is for a key function."""
    key = tool.key
    if tool.parameters is None:  # no type has made one value of 20, "20" and "20.00"
        args = with_numbers_read(tool.spec.parameters, args)
    if key is not None and key.fn is not dict:
        return encode(key(context or Context(), own_copy(args)), "key")
    if tool.parameters is None:
        if key is not None:
            return encode(key(Context(), args), "key")
        listed = tool.spec.parameters.get("properties", {})
        defaults = {
            n: p["default"] for n, p in listed.items() if type(p) is dict and "default" in p
        }
        given = {n: v for n, v in args.items() if not is_default(v, defaults.get(n, NO_DEFAULT))}
        return encode(given, "key")
    types = declared(tool.parameters)
    essence = Essence(types, _made_in(args))
    if key is None:
        return encode(essence.of_fields(args, types.root, ()), "key")
    fields = types.fields(types.root)
    chosen = key(Context(), args).items()
    return encode({n: essence.of(value, fields[n].schema, (n,)) for n, value in chosen}, "key")


def _given_again(
    tool: Tool, name: str, given: str | Arguments | None, shown: Any, note: Note
) -> Any:
    with contextlib.suppress(ValueError):
        raw = parse_arguments(given) if isinstance(given, str) else given
        if raw is not None and spelled_alike(value := tool.validate(raw)[name], shown):
            return value
    raise BadValue(note["lost"])


def _as_typed(value: Any, typed: Any) -> bool:
    """Whether a value is what a person typed, apart from the fields that they left out."""
    if spelled_alike(value, typed):
        return True
    if is_record(value) and isinstance(typed, Mapping):
        parts = parts_of(value)
        return all(name in parts and _as_typed(parts[name], typed[name]) for name in typed)
    if isinstance(value, list | tuple) and isinstance(typed, list | tuple):
        return len(value) == len(typed) and all(map(_as_typed, value, typed))
    if isinstance(value, Mapping) and isinstance(typed, Mapping) and value.keys() == typed.keys():
        return all(_as_typed(value[key], typed[key]) for key in value)
    return False


def _at(value: Any, at: Path) -> Any:
    for place in at:
        parts = parts_of(value) if is_record(value) else value
        if isinstance(parts, Mapping):
            value = next((part for key, part in parts.items() if step(key) == place), None)
        elif isinstance(parts, list | tuple) and type(place) is int and place < len(parts):
            value = parts[place]
        else:
            return None
    return value


def _marked(args: Arguments, made: Collection[Path]) -> Arguments:
    if not made:
        return args
    marked = _WithMade(args)
    marked.made = made
    return marked


def _made_in(args: Arguments) -> Collection[Path]:
    return args.made if isinstance(args, _WithMade) else ()
