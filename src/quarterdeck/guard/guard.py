"""The guard that an application holds: it checks what it is given, and passes it on in order."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, Protocol, Self, TypeVar

from quarterdeck.core.errors import UsageError
from quarterdeck.core.text import check_name
from quarterdeck.gate.facts import Raw
from quarterdeck.guard.outcome import Outcome
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import fingerprint

T = TypeVar("T")


class Behind(Protocol):
    """What stands behind a guard: a `GuardedRun`, or a comparison's trial around one."""

    run_id: str
    tools: tuple[Tool, ...]

    async def open(self) -> None: ...

    async def in_turn(self, work: Callable[[], Awaitable[T]]) -> T: ...

    async def hear(self, said: Any, key: str, while_waiting: bool = True) -> None: ...

    async def call_in_turn(self, name: str, raw: Raw, call_id: str) -> Outcome: ...


class Guard:
    """The gate, journal and inbox for one conversation. It may be used from any task or process.

    A call that waits for a person outlasts new messages. Limits on model calls, tokens and cost
    count only the judge of `asked_for`, and `deadline` only the time inside the guard. Only
    `user_said` gives the user's words, since a framework's transcript also puts tasks and summaries
    in the user's role.
    """

    def __init__(self, run: Behind, block: Callable[[Coroutine[Any, Any, Any]], Any]) -> None:
        self.run_id = run.run_id
        self.tools = run.tools
        self._run = run
        self._block = block

    async def __aenter__(self) -> Self:
        await self._run.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        """A guard holds nothing between its calls."""

    async def user_said(
        self, text: str, id: str | None = None, *, while_waiting: bool = True
    ) -> None:
        """Record a message of the user's, which renews the budget. A known `id` is ignored.

        With `while_waiting=False`, raise `Conflict` if the agent still lacks a call's outcome.
        """
        if not isinstance(text, str):
            raise UsageError(f"What the user said must be text, not {text!r:.80}.")
        key = "" if id is None else storable(id, "id")
        await self._run.in_turn(lambda: self._run.hear(text, key, while_waiting))

    async def call(
        self, tool: str, args: str | Mapping[str, Any], *, call_id: str | None = None
    ) -> Outcome:
        """Take a call through the gate. `args` may be the JSON text that the model wrote.

        A call that was made before gives its recorded outcome, or runs if it has been approved
        since. If the awaiting task is cancelled, the call still goes on to its end.
        """
        if not isinstance(tool, str) or not isinstance(args, str | Mapping):
            raise UsageError("Give the tool's name, and its arguments as a dict or as JSON text.")
        id = storable(call_id, "call_id") if call_id else ""
        raw = args if isinstance(args, str) else dict(args)
        return await self._run.call_in_turn(tool, raw, id)

    def user_said_sync(self, text: str, id: str | None = None) -> None:
        """`user_said`, for code that is not async."""
        self._block(self.user_said(text, id))

    def call_sync(
        self, tool: str, args: str | Mapping[str, Any], *, call_id: str | None = None
    ) -> Outcome:
        """`call`, for code that is not async."""
        outcome: Outcome = self._block(self.call(tool, args, call_id=call_id))
        return outcome


def storable(id: str, what: str) -> str:
    """Some providers put a signature of several kilobytes in each call's id."""
    return fingerprint(id) if isinstance(id, str) and len(id) > 200 else check_name(id, what)
