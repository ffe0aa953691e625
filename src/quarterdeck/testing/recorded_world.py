"""A recorded world: reads get the results that a run got, and writes are never run.

Forks and recorded cases live in one. A drill shares its stand-ins for writes.
"""

from __future__ import annotations

import contextlib
import typing
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from random import Random
from typing import Any

from pydantic import TypeAdapter

from quarterdeck.core.errors import NotDone
from quarterdeck.core.text import one_line
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, result_of
from quarterdeck.kernel import waiting
from quarterdeck.testing.drills.hostile import Values
from quarterdeck.tools import arguments
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.tool import Accepted, Bound, Function, Tool
from quarterdeck.values.codec import Json, decode, dumps, encode, fingerprint, plain, to_text
from quarterdeck.values.schema import json_schema

_FROM_THE_TOOL = ("ok", "error", "timeout", "unreadable", "not_done")  # and not from the gate
_NOT_RECORDED = "this call has no recorded result, so it was not made"
_TRIES = 20


@dataclass(frozen=True, slots=True, eq=False)
class RecordedCall:
    """What a tool gave for these arguments, once the run had made `after_writes` writes."""

    tool: str
    args: Arguments
    result: Any = None
    error: str | None = None
    after_writes: int = 0
    writes: bool = False
    seq: int = 0  # of its request, if it comes from a journal


def recorded_calls(record: Record) -> Iterator[RecordedCall]:
    """The run's calls that reached their tools, in order. Their results are `Kept`."""
    for call in record.calls:
        result = call.result
        if result is None or result["outcome"] not in _FROM_THE_TOOL:
            continue
        is_the_kernels = call.name == waiting.WITHDRAW or not call.request["charged"]
        if is_the_kernels or (call.write and "error" in result):
            continue
        value = result_of(result)
        yield RecordedCall(
            tool=call.name,
            args=_as_given(call),
            result=Accepted(value) if "accepted" in result else value,
            error=result.get("error"),
            after_writes=sum(write.intent_seq < call.seq for write in record.writes),
            writes=call.request["writes"],
            seq=call.seq,
        )


class RecordedWorld:
    """For one fork or trial. `unrecorded` collects the reads for which it had no result.

    The `used` calls have been answered already. With `live_reads`, an unrecorded read is made.
    """

    def __init__(
        self,
        calls: Iterable[RecordedCall],
        *,
        used: Iterable[RecordedCall] = (),
        live_reads: bool = False,
    ) -> None:
        self.unrecorded: list[str] = []
        self._calls = list(calls)
        self._used = set(used)
        self._live_reads = live_reads
        # Validating each recorded call afresh for each new one would take quadratic time.
        self._prints: dict[Tool, dict[RecordedCall, tuple[str, str | None]]] = {}

    def tool(self, tool: Tool, proposed: Arguments) -> Tool:
        """The tool to use for a call. Its policy and all its other rules stay as they are."""
        if waiting.is_withdrawal(tool):
            return tool
        if not tool.writes and self._live_reads and not self._alike(tool, proposed):
            self._note_unrecorded(tool, proposed)
            return tool

        async def body(context: Context, /, **args: Any) -> Any:
            # Only `proposed` knows which of its parts a default factory made.
            is_edited = encode(args) != encode(dict(proposed))
            return self._answer(tool, args if is_edited else proposed, len(context.writes))

        return with_body(tool, body, is_async=True)

    def _answer(self, tool: Tool, args: Arguments, writes_made: int) -> Any:
        if not (alike := self._alike(tool, args)):
            if tool.writes:
                return made_up_result(tool, _from_arguments(args))
            self._note_unrecorded(tool, args)
            raise NotDone(_NOT_RECORDED)
        # A read must not show a write that this run has not made.
        stages = [call.after_writes for call in alike]
        stage = max((each for each in stages if each <= writes_made), default=min(stages))
        fitting = [call for call in alike if call.after_writes == stage]
        call = next((each for each in fitting if each not in self._used), fitting[-1])
        self._used.add(call)
        if call.error is not None:
            raise NotDone(call.error)
        return call.result

    def _alike(self, tool: Tool, args: Arguments) -> list[RecordedCall]:
        """Equal as they stand, or once both are validated and their defaults are left out."""
        named = [c for c in self._calls if (c.tool, c.writes) == (tool.name, tool.writes)]
        if not named:
            return []
        if tool not in self._prints:
            self._prints[tool] = {call: _prints_of(call, tool) for call in named}
        given = _as_it_stands(args)
        identity = _identity(tool, args)
        return [
            call
            for call, (its_given, its_identity) in self._prints[tool].items()
            if its_given == given or its_identity == identity
        ]

    def _note_unrecorded(self, tool: Tool, args: Arguments) -> None:
        call = one_line(f"{tool.name}({to_text(encode(dict(args)))})", 300)
        if call not in self.unrecorded:
            self.unrecorded.append(call)


def with_body(tool: Tool, body: Function, *, is_async: bool) -> Tool:
    """The tool with a stand-in's body, which takes the context and all the arguments.

    It loses its `reconcile=`, which would ask the real provider about the stand-in's writes.
    """
    return replace(tool, body=Bound(body, True, None, is_async), reconcile=None)


def made_up_result(tool: Tool, make: Callable[[Json], Json]) -> Any:
    """For a write that is not run. It has the tool's return type, since code may use it.

    `make` gives a value for a JSON Schema.
    """
    if typed := _return_type(tool.fn):
        adapter, schema = typed
        for _ in range(_TRIES):
            with contextlib.suppress(ValueError):
                return adapter.validate_json(dumps(make(schema)))
    return "Done."


@lru_cache(maxsize=256)
def _return_type(fn: Function) -> tuple[TypeAdapter[Any], Json] | None:
    try:
        hint = typing.get_type_hints(fn, include_extras=True).get("return", str)
        adapter: TypeAdapter[Any] = TypeAdapter(hint)
        return None if hint in (str, Any) else (adapter, json_schema(adapter))
    except Exception:  # any hint that pydantic cannot describe
        return None


def _from_arguments(args: Arguments) -> Callable[[Json], Json]:
    """The same values each time. A field with an argument's name is first tried with its value."""
    given = plain(encode(dict(args)))
    values = Values(Random(0))
    values.read(dumps(given))
    untried = [given]

    def make(schema: Json) -> Json:
        made = values.make(schema)
        if not (untried and isinstance(made, dict)):
            return made
        fields = schema.get("properties", ())
        return made | {name: value for name, value in untried.pop().items() if name in fields}

    return make


def _as_given(call: CallSlot) -> Arguments:
    """Without what a default factory made, such as a timestamp, which no other call would share."""
    made = arguments.places_made(call.args)
    return {name: value for name, value in decode(call.args.data).items() if (name,) not in made}


def _prints_of(call: RecordedCall, tool: Tool) -> tuple[str, str | None]:
    """The fingerprints of its arguments, as they stand and as the tool validates them."""
    try:
        identity = _identity(tool, tool.validate(dict(call.args)))
    except Exception:  # the tool has changed, or its validator has failed
        identity = None
    return _as_it_stands(call.args), identity


def _as_it_stands(args: Arguments) -> str:
    return fingerprint(plain(encode(dict(args))))


def _identity(tool: Tool, args: Arguments) -> str:
    return fingerprint(arguments.identity(replace(tool, key=None), args))
