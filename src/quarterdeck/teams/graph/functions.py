"""Users' functions of the state, sync or async, as journaled steps."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from quarterdeck.core.errors import BadTeam
from quarterdeck.kernel.run import Run
from quarterdeck.tools.tool import Tool
from quarterdeck.values.schema import is_async


@dataclass(frozen=True, slots=True)
class Function:
    fn: Callable[..., Any]
    takes_run: bool
    is_async: bool

    @classmethod
    def of(cls, fn: Any, what: str, takes: tuple[str, ...] = ("state",)) -> Function:
        """`fn`, which takes these arguments, with or without `run` before them."""
        if isinstance(fn, Tool):
            raise BadTeam(f"{what} is a tool. Use a function that awaits run.call({fn.name}, ...).")
        wanted = f"({', '.join(takes)}) or (run, {', '.join(takes)})"
        if not callable(fn):
            raise BadTeam(f"{what} must be a function of {wanted}, not {fn!r:.80}.")
        try:
            signature = inspect.signature(fn)
        except ValueError:  # some built-in functions have none
            return cls(fn, False, False)
        run_first = next(iter(signature.parameters), "") == "run"
        for takes_run in (True,) if run_first else (False, True):
            try:
                signature.bind(*[None] * (len(takes) + takes_run))
            except TypeError:
                continue
            return cls(fn, takes_run, is_async(fn))
        raise BadTeam(f"{what} must take {wanted}, but it takes {signature}.")

    def step(self, run: Run, then: Callable[[Any], Any], *args: Any) -> Callable[[], Any]:
        """What `run.step` should call, so that it journals `then` of the function's result."""
        fn = self.fn
        if self.takes_run:
            args = (run if self.is_async else _OffLoop(run), *args)
        if self.is_async:

            async def on_loop() -> Any:
                return then(await fn(*args))

            return on_loop

        def on_thread() -> Any:
            value = fn(*args)
            return _later(value, then) if inspect.isawaitable(value) else then(value)

        return on_thread


async def _later(value: Awaitable[Any], then: Callable[[Any], Any]) -> Any:
    return then(await value)


class _OffLoop:
    """The run as a sync function has it: on a thread, where it can read but not await."""

    def __init__(self, run: Run) -> None:
        self._run, self.context, self.history = run, run.context, run.history

    def __getattr__(self, name: str) -> Any:
        return getattr(self._run, name)
