"""A graph's state type, be it a pydantic model, a dataclass, a TypedDict or plain `dict`."""

from __future__ import annotations

import dataclasses
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin

from pydantic import BaseModel
from typing_extensions import TypedDict, is_typeddict

from quarterdeck.core.errors import BadTeam, StepFailed
from quarterdeck.core.schema import adapter_for, explain

ANSWER_FIELDS = ("answer", "output", "result")


class StateType:
    """Validates a state, and turns it from a dict of its fields into its type and back."""

    def __init__(self, kind: Any) -> None:
        self.is_model = isinstance(kind, type) and issubclass(kind, BaseModel)
        self.is_dataclass = isinstance(kind, type) and dataclasses.is_dataclass(kind)
        self.hints: dict[str, Any] = {}
        self.aliases: dict[str, str] = {}
        required: typing.Collection[str] = ()
        if self.is_model:
            self.hints = {n: f.rebuild_annotation() for n, f in kind.model_fields.items()}
            required = [name for name, field in kind.model_fields.items() if field.is_required()]
            self.aliases = {f.alias: name for name, f in kind.model_fields.items() if f.alias}
        elif self.is_dataclass:
            hints, fields = _hints(kind), dataclasses.fields(kind)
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
        self.first_field = next(iter(required), next(iter(self.hints), "input"))
        self._adapter = adapter_for(kind, f"The state type {kind.__name__}")

    def has(self, field: object) -> bool:
        return self.kind is dict or field in self.hints

    def validate(self, values: Mapping[str, Any], strict: bool | None = None) -> dict[str, Any]:
        """The fields of a valid state. Raises `StepFailed`."""
        if strangers := [repr(field) for field in values if not self.has(field)]:
            raise StepFailed(
                f"{self.kind.__name__} has no field {', '.join(strangers):.200}. "
                f"Its fields are: {', '.join(self.hints)}."
            )
        try:
            state = self._adapter.validate_python(
                values, strict=strict, by_alias=True, by_name=True
            )
        except ValueError as error:
            raise StepFailed(f"not a valid {self.kind.__name__}: {explain(error)}") from None
        return self.fields(state)

    def fields(self, state: Any) -> dict[str, Any]:
        if isinstance(state, Mapping):
            return dict(state)
        return {name: getattr(state, name) for name in self.hints}

    def make(self, values: dict[str, Any]) -> Any:
        """A state from fields that are valid already."""
        if self.is_model:
            return self.kind.model_construct(**values)
        if not self.is_dataclass:
            return values
        state = object.__new__(self.kind)
        for name, value in values.items():
            object.__setattr__(state, name, value)
        return state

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


def _unwrapped(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) in (Required, NotRequired) else hint


def _choices(hint: Any) -> tuple[Any, ...]:
    hint = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    return get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)


def is_record(kind: Any) -> bool:
    return hasattr(kind, "model_fields") or dataclasses.is_dataclass(kind) or is_typeddict(kind)
