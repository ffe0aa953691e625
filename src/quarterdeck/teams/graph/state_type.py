"""A graph's state type, be it a pydantic model, a dataclass, a TypedDict or plain `dict`."""

from __future__ import annotations

import dataclasses
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator
from typing_extensions import TypedDict, is_typeddict

from quarterdeck.core.errors import BadTeam, StepFailed
from quarterdeck.teams.inputs import Inputs
from quarterdeck.teams.state import same
from quarterdeck.values import declared
from quarterdeck.values.codec import Json, decode, encode
from quarterdeck.values.forms import Builder, Note, construct
from quarterdeck.values.kept import Kept, conform, whole
from quarterdeck.values.notes import Noter
from quarterdeck.values.revision import Reviser
from quarterdeck.values.schema import adapter_for, explain, json_schema

ANSWER_FIELDS = ("answer", "output", "result")
_BOUNDS = ("greater_", "less_", "multiple_", "too_", "string_too_", "string_pattern", "decimal_max")


class InvalidState(StepFailed):
    """An update that the state refuses, or parallel writes that conflict."""

    fault = "invalid_state"


class Updates(dict[str, Any]):
    """Values by field. Those named in `valid` have been validated as their field's type."""

    def __init__(self, values: Mapping[str, Any], valid: Collection[str] = ()) -> None:
        super().__init__(values)
        self.valid = frozenset(valid).intersection(values)


class Snapshot(Updates):
    """Whole values, as in a returned state. Only what differs counts as written."""


class _Lent(set[str]):
    """The `model_fields_set` of a state that a node was lent, which its copies have too."""


class StateType:
    """Validates a state, and turns it from a dict of its fields into its type and back."""

    def __init__(self, kind: Any) -> None:
        self.is_model = isinstance(kind, type) and issubclass(kind, BaseModel)
        self.is_dataclass = isinstance(kind, type) and dataclasses.is_dataclass(kind)
        self.hints: dict[str, Any] = {}
        self.aliases: dict[str, str] = {}
        required: Collection[str] = ()
        if self.is_model:
            self.hints = {n: f.rebuild_annotation() for n, f in kind.model_fields.items()}
            required = [name for name, field in kind.model_fields.items() if field.is_required()]
            self.aliases = {f.alias: name for name, f in kind.model_fields.items() if f.alias}
        elif self.is_dataclass:
            hints = _hints(kind)
            fields = dataclasses.fields(kind)
            self.hints = {field.name: hints[field.name] for field in fields}
            required = [f.name for f in fields if f.default is f.default_factory]
        elif is_typeddict(kind):
            self.hints = _hints(kind)
            required = [
                name
                for name, hint in self.hints.items()
                if name in kind.__required_keys__ and get_origin(hint) is not NotRequired
            ]
            # A key that no node has written yet may be absent. Pydantic also refuses the
            # standard library's TypedDict before Python 3.12.
            self.hints = {name: _unwrapped(hint) for name, hint in self.hints.items()}
            kind = typing.cast(Any, TypedDict)(kind.__name__, self.hints, total=False)
        elif kind is not dict:
            raise BadTeam(
                f"A graph's state is a pydantic model, dataclass or TypedDict, not {kind!r:.80}."
            )
        self.kind = kind
        first = next(iter(required), next(iter(self.hints), "input"))
        # A TypedDict's keys are all required by default, even those that only nodes write.
        self.needed = [*required] if required and not is_typeddict(kind) else [first]
        self._adapter = adapter_for(kind, f"The state type {kind.__name__}")

    def inputs(self, names: Sequence[str]) -> Inputs:
        schema = json_schema(self._adapter)
        definitions = schema.get("$defs", {})
        if "$ref" in schema:  # the state's type holds itself
            schema = definitions[schema["$ref"].rpartition("/")[2]]
        alias_of = {name: alias for alias, name in self.aliases.items()}
        keys = [alias_of.get(name, name) for name in names]
        return Inputs(keys, schema.get("properties", {}), schema.get("required", ()), definitions)

    def has(self, field: object) -> bool:
        return self.kind is dict or field in self.hints

    @property
    def is_plain(self) -> bool:
        """Whether validating stored data again is sure to give the state that it came from."""
        return self._types.is_plain

    def are_plain(self, fields: Iterable[str]) -> bool:
        """`is_plain`, for a write to only these fields."""
        return self.is_plain or self._types.plain_fields.issuperset(fields)

    def takes_as_valid(self, name: str, source: declared.Schema) -> bool:
        """Whether a value that `source` has validated needs nothing more to go in this field."""
        return declared.accepts_output_of(self.schema_of(name), source)

    def shares_with(self, source: TypeAdapter[Any] | StateType) -> list[str]:
        """The fields that another record has too, and validates in the same way."""
        types = source._types if isinstance(source, StateType) else declared.declared(source)
        fields = types.top_fields().items()
        return [name for name, field in fields if self.takes_as_valid(name, field.schema)]

    def validate(self, values: Mapping[str, Any], strict: bool | None = None) -> dict[str, Any]:
        """The fields of a valid state. Raises `StepFailed`."""
        self._refuse_strangers(values)
        try:
            return self.fields(conform(values, self._adapter, strict))
        except ValueError as error:
            raise self._invalid(error) from None

    def revised(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
        """`validate`, for which the parts of `new` that are as in `old` are valid already."""
        self._refuse_strangers(new)
        if not old:
            return self.validate(new, strict=False)  # an input is JSON, even for a strict type
        lone = self._types.lone_fields
        changed = [name for name in new if name not in old or new[name] is not old[name]]
        is_whole = new.keys() == self.hints.keys() or not (self.is_model or self.is_dataclass)
        if lone and is_whole and lone.keys() >= set(changed):
            with suppress(ValueError):  # the usual case; an error is worded below
                return {**new, **{name: _valid(lone[name], new[name]) for name in changed}}
        try:
            reviser = Reviser(self._types, same)
            return self.fields(reviser.revise(self._types.root, self.make(dict(old)), dict(new)))
        except ValueError as error:
            raise self._invalid(error) from None

    def derived(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """What the validators of the whole state make of valid fields. Raises `StepFailed`."""
        try:
            state = self.make(dict(values))
            reviser = Reviser(self._types, same)
            return self.fields(reviser.again(self._types.root, state, dict(values)))
        except ValueError as error:
            raise self._invalid(error) from None

    def validate_field(self, name: str, value: Any) -> Any:
        try:
            return self._types.validator(self.schema_of(name), users=True).validate_python(value)
        except ValueError as error:
            raise self._invalid(error, f"{name}, ") from None

    def notes(self, name: str, value: Any, *at: str) -> list[Note]:
        """What `built` needs, to make a field's value or a part of it from plain data."""
        data = decode(encode(value, f"state.{name}"))
        notes = Noter(self._types, "state").notes(value, data, self.schema_of(name), (name,))
        return [note | {"at": [*at, *note["at"]]} for note in notes]

    def built(self, values: Mapping[str, Any], notes: Json, *at: str) -> dict[str, Any]:
        builder = Builder(self._types, notes)
        return {n: builder.build(value, self.schema_of(n), (*at, n)) for n, value in values.items()}

    def form_of(self, input: Any) -> Json:
        """What `restored` needs, if an input is a state or holds models: they are valid already."""
        is_state = declared.is_record(input) and isinstance(input, self.kind)
        if self.is_plain or not (is_state or isinstance(input, dict)):
            return None
        shown = decode(encode(input, "input"))
        valid = {}
        notes = []
        for name, value in self.fields(input).items():
            if name in self.hints and (is_state or _holds_records(value)):
                own = self.notes(name, value)
                is_default = name not in getattr(input, "model_fields_set", [name])
                if is_default and any("lost" in note for note in own):
                    continue  # such as a secret, which its default gives again
                notes += whole(Kept(None, own)).form
                is_shown = name in shown and same(decode(encode(value)), shown[name])
                valid[name] = [] if is_shown else [encode(value)]
        return {"state": is_state, "fields": valid, "notes": notes} if valid else None

    def restored(self, input: Mapping[str, Any], form: Json) -> Updates:
        """An input, as plain data, with its models again."""
        kept = {n: decode(own[0]) if own else input[n] for n, own in form["fields"].items()}
        built = self.built(kept, form["notes"])
        return Updates(built, built) if form["state"] else Updates({**input, **built})

    @property
    def _types(self) -> declared.Declared:
        return declared.declared(self._adapter)

    def schema_of(self, name: str) -> declared.Schema:
        field = self._types.top_fields().get(name)
        return declared.ANY if field is None else field.schema

    def _refuse_strangers(self, values: Mapping[str, Any]) -> None:
        if strangers := [repr(field) for field in values if not self.has(field)]:
            raise InvalidState(
                f"{self.kind.__name__} has no field {', '.join(strangers):.200}. "
                f"Its fields are: {', '.join(self.hints)}."
            )

    def _invalid(self, error: ValueError, where: str = "") -> StepFailed:
        return InvalidState(f"not a valid {self.kind.__name__}: {where}{explain(error)}")

    def fields(self, state: Any) -> dict[str, Any]:
        if isinstance(state, Mapping):
            return dict(state)
        return {name: getattr(state, name) for name in self.hints}

    def make(self, values: dict[str, Any]) -> Any:
        """A state from fields that are valid already."""
        return construct(self.kind, values) if self.is_model or self.is_dataclass else values

    def lent(self, values: dict[str, Any]) -> Any:
        """`make`, for a user's function, which may change the state with no validation."""
        state = self.make(values)
        if self.is_model and not self.is_plain:
            object.__setattr__(state, "__pydantic_fields_set__", _Lent(values))
        return state

    def snapshot(self, state: Any) -> Snapshot:
        """A state that a node returned. A model that it built has been through its validators."""
        fields = self.fields(state)
        if not self.is_model or self.is_plain or type(state.model_fields_set) is _Lent:
            return Snapshot(fields)
        converting = fields.keys() - self._types.lone_fields.keys()
        return Snapshot(fields, [name for name in converting if self._fits(name, fields[name])])

    def _fits(self, name: str, value: Any) -> bool:
        """Whether a value is of its field's type. Bounds are for what a validator is given."""
        try:
            bare = self._types.validator(self.schema_of(name), users=False)
            return same(_valid(bare, value), value)
        except ValidationError as error:
            return all(each["type"].startswith(_BOUNDS) for each in error.errors())

    def merges(self) -> dict[str, Callable[[Any, Any], Any]]:
        """The functions in hints such as `Annotated[list[str], operator.add]`."""
        return {
            name: note
            for name, hint in self.hints.items()
            if get_origin(hint) is Annotated
            for note in get_args(hint)[1:]
            if isinstance(note, types.FunctionType | types.BuiltinFunctionType)
        }

    def fields_of_type(self, kind: Any) -> list[str]:
        """The fields that hold this type, or this type or None."""
        return [name for name, hint in self.hints.items() if kind in _choices(hint)]


def _hints(kind: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(kind, include_extras=True)
    except NameError as error:
        raise BadTeam(
            f"The state type {kind.__name__} has an unknown type ({error}). Import it at the top."
        ) from error


def _valid(validator: SchemaValidator, value: Any) -> Any:
    return validator.validate_python(value, by_alias=True, by_name=True)


def _holds_records(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_records, value.values() if isinstance(value, dict) else value))
    return declared.is_record(value)


def _unwrapped(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) in (Required, NotRequired) else hint


def _choices(hint: Any) -> tuple[Any, ...]:
    hint = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    return get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)


def is_record(kind: Any) -> bool:
    return hasattr(kind, "model_fields") or dataclasses.is_dataclass(kind) or is_typeddict(kind)
