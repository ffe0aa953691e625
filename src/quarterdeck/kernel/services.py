"""What all the runs of one runtime share."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, TypeVar

from pydantic import TypeAdapter

from quarterdeck.core.errors import UsageError
from quarterdeck.core.model import Model, ModelSettings
from quarterdeck.core.results import Result
from quarterdeck.kernel.roster import Team, tools_of, walk
from quarterdeck.kernel.threads import Threads
from quarterdeck.tools.allowances import Allowance
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.tool import Tool
from quarterdeck.values.schema import return_adapter

T = TypeVar("T")

WRITES_ARE_REPLACED = ContextVar("quarterdeck_writes_are_replaced", default=False)


class Instruments(Protocol):
    """Stands between the kernel and every model and tool, in a trial, a drill or a fork."""

    def model(self, model: Model | str) -> Model:
        """The model to use in place of this one, which has not been opened."""

    def tool(self, tool: Tool, key: str, context: Context, args: Arguments) -> Tool:
        """The tool to use for the valid call at position `key`, before it meets its policy."""


@dataclass(slots=True)
class Services:
    open_model: Callable[[str], Model]
    model: Model | str | None
    fallbacks: Sequence[Model | str]
    settings: ModelSettings
    retries: int
    max_concurrent_requests: int | None
    deps: Any
    receipt: Callable[[Result], Any] | bool
    has_named_store: bool
    version: str = ""
    instruments: Instruments | None = None
    threads: Threads = field(default_factory=Threads)
    # The idempotency keys whose thread still lives. A thread outlasts the runtime that began it.
    writing: ClassVar[set[str]] = set()
    allowances: dict[str, Allowance] = field(default_factory=dict)  # those met so far, by name
    background: set[asyncio.Task[Any]] = field(default_factory=set)
    request_turns: asyncio.Semaphore | None = None
    _loop: asyncio.AbstractEventLoop | None = None
    _preparing: asyncio.Lock = field(init=False)
    _opened: dict[str, Model] = field(default_factory=dict)
    _prepared: dict[int, Model] = field(default_factory=dict)
    _adapters: dict[object, TypeAdapter[Any] | None] = field(default_factory=dict)

    def enter_loop(self) -> None:
        """A runtime may be used from one event loop after another."""
        if WRITES_ARE_REPLACED.get() and self.instruments is None:
            raise UsageError(
                "The team's code started a runtime of its own, whose tools a drill, a fork or a "
                "recorded case cannot replace. Use `await run.delegate(team, task)` instead."
            )
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop = loop
            cap = self.max_concurrent_requests
            self.request_turns = None if cap is None else asyncio.Semaphore(cap)
            self._preparing = asyncio.Lock()

    def check_store_for(self, team: Team, also: Sequence[Tool] = ()) -> None:
        """Refuse real writes if no store was named. `also` are tools that the team may not list."""
        if self.has_named_store:
            return
        everyone = list(walk(team))
        held = [*also, *(tool for each in everyone for tool in tools_of(each))]
        writes = dict.fromkeys(tool.name for tool in held if tool.writes)
        thinkers = [each for each in everyone if getattr(each, "thinks", False)]
        models = [getattr(each, "model", None) or self.model for each in thinkers] or [self.model]
        if writes and not all(getattr(model, "scripted", False) for model in models):
            raise UsageError(
                f"'{team.name}' can write ({', '.join(writes)}), but no store is named, so a "
                "second run would not know what this one did. Run it in "
                'qd.Runtime("sqlite:///runs.db"), or in qd.Runtime("memory://") if its writes '
                "may be forgotten."
            )

    def chain(self, model: Model | str | None, agent: str) -> list[Model]:
        """The agent's model, then the fallbacks."""
        first = self.model if model is None else model
        if first is None:
            raise UsageError(
                f"'{agent}' needs a model and has none. Pass model= to it or to the Runtime "
                '(such as "openai:NAME"), or --model on the command line.'
            )
        if self.fallbacks or self.instruments is not None or isinstance(first, str):
            return list(map(self.resolve, (first, *self.fallbacks)))
        return [first]

    def resolve(self, model: Model | str) -> Model:
        if self.instruments is not None:
            return self.instruments.model(model)
        if not isinstance(model, str):
            return model
        if model not in self._opened:
            self._opened[model] = self.open_model(model)
        return self._opened[model]

    async def prepare(self, model: Model) -> None:
        if id(model) not in self._prepared and hasattr(model, "prepare"):
            async with self._preparing:
                if id(model) not in self._prepared:
                    await model.prepare()
                    self._prepared[id(model)] = model

    def adapter_of(self, fn: Callable[..., object]) -> TypeAdapter[Any] | None:
        """The validator for what a step's function returns."""
        hint = getattr(fn, "__annotations__", {}).get("return")
        if hint is None or hint == "Any":
            return None
        # Closures come and go, but share their code.
        key = (getattr(fn, "__code__", None), id(hint))
        if key not in self._adapters:
            self._adapters[key] = return_adapter(fn)
        return self._adapters[key]

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self.background.add(task)
        task.add_done_callback(self.background.discard)
        return task

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        if mine := [task for task in self.background if task.get_loop() is loop]:
            await asyncio.wait(mine)
        opened, self._opened = self._opened, {}
        for model in opened.values():
            self._prepared.pop(id(model), None)
            if hasattr(model, "aclose"):
                await model.aclose()
