"""One process's hold on one run: where each branch stands, and whether it may go on."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NoReturn

from quarterdeck.core.codec import Json, decode
from quarterdeck.core.context import Context, Write
from quarterdeck.core.errors import TeamChanged, UsageError
from quarterdeck.core.results import Pending, Status
from quarterdeck.core.secrets import provider_keys
from quarterdeck.core.verdicts import Proposal, Verdict
from quarterdeck.journal.record import Slot
from quarterdeck.kernel.budget import Budget
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.services import Services
from quarterdeck.kernel.signals import Aborted, Halted, Paused
from quarterdeck.kernel.timeouts import Timeouts
from quarterdeck.kernel.writer import Author, Journal, Listener

SignOff = Callable[[Proposal], Awaitable[Verdict]]

# A run whose effects all return at once would starve other runs, timers and its own lease.
_TIME_SLICE = 0.01


@dataclass(slots=True)
class Frame:
    """Whose code is running. `signer` is the nearest supervisor's sign-off, and its frame."""

    team: Team
    author: Author
    signer: tuple[SignOff, Frame] | None = None
    sees_history: bool = True


class Branch:
    """One sequence of effects. Their keys count up under `prefix`."""

    __slots__ = ("count", "frame", "prefix")

    def __init__(self, prefix: str, frame: Frame) -> None:
        self.prefix, self.frame, self.count = prefix, frame, 0

    def next_key(self) -> str:
        self.count += 1
        return f"{self.prefix}.{self.count - 1}"


class Execution:
    def __init__(
        self,
        team: Team,
        journal: Journal,
        budget: Budget,
        services: Services,
        on_text: Listener | None,
    ) -> None:
        self.team, self.journal, self.budget, self.services = team, journal, budget, services
        self.record = journal.record
        self.on_text = on_text
        self.loop = asyncio.get_running_loop()
        self.started = self._yielded = self.loop.time()
        deadline = budget.limits.deadline
        self.ends_at = None if deadline is None else self.started + deadline - self.record.seconds
        self.timeouts = Timeouts(self.loop)
        self.task: asyncio.Task[None] | None = None
        self.over = asyncio.Event()
        self.stop: Halted | Aborted | None = None
        self._interrupted = False
        self.branches: dict[asyncio.Task[Any] | None, Branch] = {}
        self.asked: dict[str, Pending] = {}  # opened when the run ends, all in one commit
        self.doubts: dict[str, str] = {}
        self.held_back = False
        self.so_far: Json = None
        self.conclusion = ""
        self.outside_writer: Team | None = None
        self.write_lock = asyncio.Lock()
        self.call_settled = asyncio.Event()
        self.calls_in_flight: set[tuple[str, int]] = set()
        self.next_index: dict[str, int] = {}
        self._writes: tuple[Write, ...] = ()
        self.entered = _ancestors(self.record.slots)
        # How many branches are still replaying. Nothing new runs until none is, so that a journal
        # which does not fit the code is refused before any effect.
        self.replaying = 1 if self.record.slots else 0
        self._caught_up = asyncio.Event()

    @cached_property
    def provider_keys(self) -> list[str]:
        return provider_keys()

    def branch(self) -> Branch:
        try:
            return self.branches[asyncio.current_task(self.loop)]
        except KeyError:
            raise UsageError(
                "`run` was used from a task or thread that the run did not start, where its steps "
                "could not be replayed in order. Use an async function and `run.gather(...)`."
            ) from None

    async def within(self, branch: Branch, fn: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        """Await `fn(*args)` with its effects keyed under `branch`."""
        task = asyncio.current_task(self.loop)
        outer = self.branches.get(task)
        self.branches[task] = branch
        try:
            return await fn(*args)
        finally:
            if outer is None:
                del self.branches[task]
            else:
                self.branches[task] = outer

    def recorded(self, key: str, kind: str, name: str) -> Slot | None:
        """What the journal has at this position, which must be this effect."""
        slot = self.record.slots.get(key)
        if slot is not None and (slot.kind != kind or slot.name != name):
            self.mismatch(key, f"{slot.kind} {slot.name}".strip(), f"{kind} {name}".strip())
        return slot

    def mismatch(self, key: str, recorded: str, reached: str) -> NoReturn:
        error = TeamChanged(
            f"Run '{self.record.run_id}' cannot go on with this code: at position {key} the "
            f"journal has [{recorded[:300]}], but the code reached [{reached[:300]}]. Resume it "
            "with the code that started it, and read clocks and random numbers in `run.step`."
        )
        self.interrupt(Aborted(error))
        raise Aborted(error)

    async def ready(self, commit: bool = True) -> None:
        """Wait until something new may run, with all that came before it stored.

        Without `commit`, the caller does the storing, to share a commit with events of its own.
        """
        if self.replaying:
            self.branch_caught_up()
            await self._other_branches_catch_up()
        now = self.loop.time()
        if now - self._yielded > _TIME_SLICE:
            await asyncio.sleep(0)
            now = self._yielded = self.loop.time()
        if commit and self.stop is None and self.journal.behind:
            await self.journal.commit()
        if self.journal.cancel_requested:
            self.cancel()
        elif self.ends_at is not None and now >= self.ends_at:
            self.out_of_time()
        if self.stop is not None:
            raise self.stop

    async def _other_branches_catch_up(self) -> None:
        """Wait for them, but only a second: they may be waiting for a lock that this one holds."""
        for _ in range(20):  # in short waits, so that a long replay does not use the time up
            if not self.replaying:
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.05):
                    await self._caught_up.wait()
        self.replaying = 0
        self._caught_up.set()

    def branch_caught_up(self) -> None:
        self.replaying -= 1
        if not self.replaying:
            self._caught_up.set()

    def halt(self, stop: Halted | Aborted) -> Halted | Aborted:
        """Start nothing more. Effects in flight may finish."""
        if self.stop is None or isinstance(stop, Aborted):
            self.stop = stop
        return self.stop

    def interrupt(self, stop: Halted | Aborted) -> None:
        """Start nothing more, and cut short what is in flight."""
        self.halt(stop)
        if self.task is not None and not self.task.done() and not self._interrupted:
            self._interrupted = True
            self.task.cancel()
            # Code that swallows the cancel is left behind: `stop` denies it any further effect.
            self.loop.call_later(0.5, self.finish)

    def finish(self, _task: object = None) -> None:
        self.over.set()

    def cancel(self) -> None:
        if not isinstance(self.stop, Aborted):
            self.stop = None
            self.interrupt(Halted(Status.CANCELLED, "The run was cancelled."))

    def out_of_time(self) -> None:
        worked = f"it has worked for {self.worked():.1f} s"
        self.interrupt(self.budget.exhausted("deadline", worked))

    def worked(self) -> float:
        return self.record.seconds + self.loop.time() - self.started

    def wait_for_person(
        self,
        key: str,
        author: Author,
        kind: Literal["approval", "question"],
        reason: str,
        ttl: float | None = None,
        **details: Any,
    ) -> NoReturn:
        now = time.time()
        self.asked[key] = Pending(
            new_item_id(), kind, self.record.run_id, reason, path=author.path, key=key,
            created_at=now, expires_at=None if ttl is None else now + ttl, **details,
        )  # fmt: skip
        raise Paused

    def context(self, author: Author, idempotency_key: str = "") -> Context:
        record = self.record
        if len(self._writes) != len(record.writes):
            self._writes = tuple(write for _, write in record.writes)
        caller, deps, agent = decode(record.caller), self.services.deps, author.path[-1]
        return Context(record.run_id, caller, deps, idempotency_key, self._writes, agent)

    async def invoke(self, fn: Callable[..., Any], is_async: bool, *args: Any) -> Any:
        """Call a user's function: on the loop if it is async, and on a thread if it is not."""
        if is_async:
            return await fn(*args)
        async with self.services.thread_turns:
            value = (await self.services.threads.start(fn, *args)).unwrap()
        return await value if inspect.isawaitable(value) else value


def new_item_id() -> str:
    return f"p{secrets.token_hex(7)}"


def _ancestors(slots: dict[str, Slot]) -> set[str]:
    """The positions that have effects recorded under them."""
    found: set[str] = set()
    for key in slots:
        while (key := key.rpartition(".")[0]) and key not in found:
            found.add(key)
    return found
