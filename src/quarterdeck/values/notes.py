"""Finding the notes that a value needs. `forms.py` says what they mean."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping
from enum import Enum
from typing import Any

from pydantic import BaseModel, PydanticUserError

from quarterdeck.core.errors import BadValue
from quarterdeck.values.codec import decode, encode
from quarterdeck.values.declared import (
    ANY,
    NO_DEFAULT,
    Declared,
    Field,
    Schema,
    is_record,
    parts_of,
)
from quarterdeck.values.forms import (
    PLAIN,
    Builder,
    Note,
    Path,
    classes_named,
    construct,
    container_for,
    extras_schema,
    hidden_parts,
    identical,
    item_schemas,
    step,
    type_name,
    with_unset,
)


class Noter:
    """Finds what a `Builder` must be told, to make a value again from its decoded data.

    Where no type is declared, a value comes back as plain data. With `exact`, that counts as lost.
    A subclass inside a model is then also written in full into the data, which sets `widened`.
    `bare` is for a value that the journal holds anyway: what its dump hides goes into a note.
    """

    def __init__(
        self, declared: Declared, name: str, exact: bool = False, bare: bool = False
    ) -> None:
        self._declared = declared
        self._name = name
        self._exact = exact
        self._bare = bare
        self._builder = Builder(declared)
        self.widened = False

    def notes(self, value: Any, data: Any, schema: Schema, at: Path = ()) -> list[Note]:
        kind = type(value)
        if kind in PLAIN and schema["type"] == PLAIN[kind] and identical(value, data):
            return []
        options = self._declared.options(schema)
        if is_record(value) and (note := _naming(options, kind)):
            notes = self._of_record(value, data, options, note | {"at": list(at)})
        elif kind in (list, tuple, dict) and kind is type(data) and len(value) == len(data):
            notes = self._of_container(value, data, options, at)
        else:
            notes = self._of_scalar(value, data, schema, at)
        if any("lost" in each for each in notes):
            own = _naming(options, kind) if isinstance(value, BaseModel) else {}
            with contextlib.suppress(Exception):  # a validator may raise anything at such data
                again = self._builder.parse(copy.deepcopy(data), schema, kind if own else None)
                note = {"at": list(at), "parse": True, **own, **_unset(value)}
                if identical(value, with_unset(again, note)):
                    return [note]
        return notes

    def _of_record(self, value: Any, data: Any, options: list[Schema], note: Note) -> list[Note]:
        kind = type(value)
        at = tuple(note["at"])
        try:
            record = self._declared.schema_of(kind)
        except PydanticUserError:
            return self._lost(at, f"is a {kind.__name__}, which pydantic cannot describe")
        if all(each.get("cls") is not kind for each in options):
            # Inside a model, pydantic dumps only the fields of the declared class.
            if not identical(full := decode(own := encode(value, self._name)), data):
                if self._exact and type(data) is type(full) is dict:
                    data.clear()
                    data.update(full)
                    self.widened = True
                else:
                    note["data"] = own
                    data = full
        elif len(options) == 1 and self._builder.guess(options, data) is not None:
            del note["is"]
        data = {"root": data} if record.get("root_model") else data
        if type(data) is not dict:
            return self._lost(at, "is changed by its serialiser")
        note |= _unset(value)
        notes = [note] if len(note) > 1 else []
        notes += self.notes_on_fields(parts_of(value), data, record, at)
        if hidden := hidden_parts(value):
            made = hidden_parts(construct(kind, parts_of(value)))
            for name in hidden:
                if not identical(hidden[name], made.get(name, NO_DEFAULT)):
                    notes += self._lost((*at, name), "is not a field, so it is not stored")
        return notes

    def notes_on_fields(
        self, values: Mapping[str, Any], data: Mapping[str, Any], record: Schema, at: Path = ()
    ) -> list[Note]:
        fields = self._declared.fields(record)
        notes = []
        for name, value in values.items():
            field = fields.get(name) or Field(extras_schema(record), (name,), True)
            here = (*at, name)
            found = []
            if (key := field.key_in(data)) is not None:
                found = self.notes(value, data[key], field.schema, here)
            elif not identical(value, field.default):
                found = self._lost(here, "is excluded when its model is dumped")
            if self._bare and any("lost" in each and each["at"] == list(here) for each in found):
                with contextlib.suppress(BadValue):
                    own = encode(value)
                    more = self.notes(value, decode(own), field.schema, here)
                    found = [{"at": list(here), "data": own}, *more]
            notes += found
        return notes

    def _of_container(self, value: Any, data: Any, options: list[Schema], at: Path) -> list[Note]:
        option = container_for(options, data)
        if option is None and not self._exact and any(each["type"] == "any" for each in options):
            return [] if len(options) == 1 else [{"at": list(at), "is": "data"}]
        if option is None:
            if identical(value, data):
                return [] if options == [ANY] else [{"at": list(at), "is": "data"}]
            return self._lost(at, "holds a class that its type does not declare")
        guessed = self._builder.guess(options, data) is option
        plainly = guessed and option["type"] in (type_name(data), "typed-dict")
        notes: list[Note] = [] if plainly else [{"at": list(at), "is": "container"}]
        if option["type"] == "typed-dict":
            return notes + self.notes_on_fields(value, data, option, at)
        if option["type"] != "dict":
            for number, parts in enumerate(zip(value, data, item_schemas(option), strict=False)):
                notes += self.notes(*parts, (*at, number))
            return notes
        keys = option.get("keys_schema", ANY)
        values = option.get("values_schema", ANY)
        for (key, item), (stored, part) in zip(value.items(), data.items(), strict=True):
            if self.notes(key, stored, keys):
                return self._lost(at, f"has the key {key!r:.40}, which is not of its declared type")
            notes += self.notes(item, part, values, (*at, step(stored)))
        return notes

    def _of_scalar(self, value: Any, data: Any, schema: Schema, at: Path) -> list[Note]:
        options = self._declared.options(schema)
        kind = type(value)
        if isinstance(value, Enum) and len(options) > 1 and (note := _naming(options, kind)):
            return [{"at": list(at), **note}]
        with contextlib.suppress(TypeError):  # members of a set that cannot be hashed
            if identical(value, self._builder.build(data, schema)):
                return []
        if identical(value, data):
            return [{"at": list(at), "is": "data"}]
        if not self._exact and any(each["type"] == "any" for each in options):
            return [] if len(options) == 1 else [{"at": list(at), "is": "data"}]
        if hasattr(value, "get_secret_value"):
            return self._lost(at, "is a secret, which is never stored")
        if kind in PLAIN or kind in (list, tuple, dict):
            return self._lost(at, "is changed by its serialiser")
        declared_as = any(each["type"] == type_name(data) for each in options)
        if declared_as and not self._exact and value == data:
            return []  # such as a member of a StrEnum where `str` is declared
        return self._lost(at, f"is a {kind.__name__}, which its declared type does not bring back")

    def _lost(self, at: Path, why: str) -> list[Note]:
        where = "".join(f"[{part}]" if type(part) is int else f".{part!s:.40}" for part in at)
        fix = "Make it a plain field, leave it out, or keep it in deps."
        return [{"at": list(at), "lost": f"{self._name}{where} cannot be kept: it {why}. {fix}"}]


def _unset(value: Any) -> Note:
    if not isinstance(value, BaseModel):
        return {}
    unset = [name for name in type(value).model_fields if name not in value.model_fields_set]
    return {"unset": unset} if unset else {}


def _naming(options: list[Schema], kind: type) -> Note:
    if len(options) == 1 and options[0].get("cls") is kind:
        return {"is": kind.__qualname__}
    namesakes = classes_named(options, kind.__qualname__)
    if kind not in namesakes:
        return {}
    nth = namesakes.index(kind)
    return {"is": kind.__qualname__, "nth": nth} if nth else {"is": kind.__qualname__}
