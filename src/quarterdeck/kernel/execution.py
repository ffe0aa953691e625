"""One stretch of work on a run: where each branch stands, and whether it may go on."""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import math
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from quarterdeck.core.errors import QuarterdeckError, TeamChanged, UsageError
from quarterdeck.core.results import Status
from quarterdeck.core.secrets import environment_secrets, provider_keys
from quarterdeck.gate.sources import SourceIndex
from quarterdeck.journal import views
from quarterdeck.journal.positions import ancestors
from quarterdeck.journal.record import Numbers
from quarterdeck.journal.slots import Slot
from quarterdeck.kernel.budget import Budget
from quarterdeck.kernel.ending import Leftovers
from quarterdeck.kernel.prompts import Used
from quarterdeck.kernel.roster import OneWriter, Team
from quarterdeck.kernel.services import Services
from quarterdeck.kernel.signals import Aborted, Halted, Paused
from quarterdeck.kernel.writer import Author, Journal, Listener
from quarterdeck.tools.context import Context
from quarterdeck.tools.tool import Tool
from quarterdeck.tools.verdicts import Proposal, Verdict
from quarterdeck.values.kept import Kept

S = TypeVar("S", bound=Slot)
T = TypeVar("T")

SignOff = Callable[[Proposal], Awaitable[Verdict]]

# A run whose effects all return at once would starve other runs, timers and its own lease.
_TIME_SLICE = 0.01
_FOREIGN_TASK = (
    "`run` was used from a task or thread that the run did not start, where its steps could not "
    "be replayed in order. Use an async function and `run.gather(...)`."
)


@dataclass(slots=True)
class Frame:
    """Whose code is running. `signer` is the nearest supervisor's sign-off, and its frame."""

    team: Team
    author: Author
    signer: tuple[SignOff, Frame] | None = None
    sees_history: bool = True


@dataclass(slots=True)
class Branch:
    """One sequence of effects, counted under `prefix`, inside these branches of gathers."""

    prefix: str
    frame: Frame
    gathered: tuple[str, ...] = ()
    count: int = 0


class CallsInFlight:
    """Numbers each agent's model calls, and lets a call wait for room in the budget."""

    def __init__(self, answered: dict[str, Numbers]) -> None:
        self._answered = answered
        self._next: dict[str, int] = {}
        self._given_back: dict[str, list[int]] = {}
        self._settled: asyncio.Event | None = None

    def begin(self, agent: str) -> int:
        """The first number that none of this agent's answered or running calls has."""
        if self._given_back and self._given_back.get(agent):
            return heapq.heappop(self._given_back[agent])
        answered = self._answered[agent]
        index = self._next.get(agent, answered.first_free)
        while index in answered:
            index += 1
        self._next[agent] = index + 1
        return index

    def give_back(self, agent: str, index: int) -> None:
        heapq.heappush(self._given_back.setdefault(agent, []), index)

    def end(self) -> None:
        if self._settled is not None:
            self._settled.set()
            self._settled = None

    async def one_ends(self, meanwhile: Awaitable[None]) -> None:
        settled = self._settled = self._settled or asyncio.Event()
        await meanwhile
        await settled.wait()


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
        self.record, self.on_text = journal.record, on_text
        self.loop = asyncio.get_running_loop()
        self.replay = Replay(self.record.turn.slots)
        self.model_calls = CallsInFlight(self.record.model_calls)
        self.leftovers = Leftovers()
        self.prompts: dict[str, Used] = {}  # by agent
        self.sources = SourceIndex()
        self.one_writer = OneWriter(team)
        self.write_lock, self.judge_lock = asyncio.Lock(), asyncio.Lock()
        self._provider_keys: list[str] | None = None
        self._secrets: list[str] | None = None
        self._yielded = self.loop.time()
        self._began = self._yielded - self.record.turn.seconds  # as if it had never paused
        deadline = budget.limits.deadline
        self.ends_at = None if deadline is None else self._began + deadline
        self._branches: dict[asyncio.Task[Any] | None, Branch] = {}
        self.timeouts: set[asyncio.Timeout] = set()  # of the workers that are at work
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[None] | None = None
        self._over = asyncio.Event()
        self.stop: Halted | Aborted | None = None  # why nothing more may start; set by `halt`
        self._interrupted = self._writing = self._winding_down = False

    def provider_keys(self) -> list[str]:
        if self._provider_keys is None:
            self._provider_keys = provider_keys()
        return self._provider_keys

    def secrets(self) -> list[str]:
        """The environment's, which are read once for a stretch of work."""
        if self._secrets is None:
            self._secrets = environment_secrets()
        return self._secrets

    @property
    def is_over(self) -> bool:
        return self._over.is_set()

    @property
    def is_writing(self) -> bool:
        return self._writing

    def worked(self) -> float:
        return self.loop.time() - self._began

    def context(self, author: Author, tool: str) -> Context:
        return views.context(self.record, self.services.deps, author.path[-1], tool)

    def branch(self) -> Branch:
        if (branch := self._branches.get(asyncio.current_task(self.loop))) is None:
            raise UsageError(_FOREIGN_TASK)
        return branch

    def next_position(self) -> tuple[str, Frame]:
        """The key of the current branch's next effect, and whose code asks for it."""
        if (branch := self._branches.get(asyncio.current_task(self.loop))) is None:
            raise UsageError(_FOREIGN_TASK)
        key = f"{branch.prefix}.{branch.count}"
        branch.count += 1
        return key, branch.frame

    def upcoming(self) -> Slot | None:
        """What the journal has at the current branch's next position, if this is a replay."""
        branch = self.branch()
        return self.record.turn.slots.get(f"{branch.prefix}.{branch.count}")

    def owns_current_task(self) -> bool:
        return asyncio.current_task() in self._branches

    async def within(
        self,
        prefix: str,
        frame: Frame,
        fn: Callable[..., Awaitable[Any]],
        *args: Any,
        gathered: tuple[str, ...] = (),
    ) -> Any:
        """Await `fn(*args)` with its effects keyed under `prefix`. A gather says where it is."""
        task = asyncio.current_task(self.loop)
        outer = self._branches.get(task)
        self._branches[task] = Branch(prefix, frame, gathered or (outer.gathered if outer else ()))
        try:
            return await fn(*args)
        finally:
            if outer is None:
                del self._branches[task]
            else:
                self._branches[task] = outer

    def recorded(self, key: str, kind: type[S], name: str = "") -> S | None:
        """What the journal has at this position, which must be this effect."""
        slot = self.record.turn.slots.get(key)
        if slot is not None and not (isinstance(slot, kind) and slot.name == name):
            self.mismatch(key, f"{slot.kind} {slot.name}".strip(), f"{kind.kind} {name}".strip())
        return slot

    def mismatch(self, key: str, recorded: str, reached: str) -> NoReturn:
        error = TeamChanged(
            f"Run '{self.record.run_id}' cannot go on with this code: at position {key} the "
            f"journal has [{recorded[:300]}], but the code reached [{reached[:300]}]. Resume it "
            "with the code that started it, and read clocks and random numbers in `run.step`."
        )
        self._abort(error)

    def check_store_for(self, tool: Tool) -> None:
        """Code may call a write tool that its team does not list, and must not catch a refusal."""
        try:
            self.services.check_store_for(self.team, also=[tool])
        except UsageError as error:
            self._abort(error)

    def _abort(self, error: QuarterdeckError) -> NoReturn:
        self.interrupt(Aborted(error))
        raise Aborted(error)

    async def ready(self, commit: bool = True) -> None:
        """Wait until something new may run, with all that came before it stored.

        Without `commit`, the caller does the storing, to share a commit with events of its own.
        """
        if self.replay.behind:
            await self.replay.catch_up()
        now = self.loop.time()
        if now - self._yielded > _TIME_SLICE:
            await asyncio.sleep(0)
            now = self._yielded = self.loop.time()
        if commit and self.stop is None and self.journal.behind:
            await self.journal.commit()
        if self.journal.cancel_requested:
            self.cancel()
        elif self.ends_at is not None and now >= self.ends_at:
            self._out_of_time()
        if self.stop is not None:
            raise self.stop

    async def store(self) -> None:
        """The team's code runs next, so what has finished must already survive a crash."""
        if not self.replay.behind and self.stop is None:
            await self.journal.commit()

    async def play(
        self, work: Callable[[Execution], Awaitable[Kept]]
    ) -> tuple[Kept | BaseException, BaseException | None]:
        """The work's output or what stopped it, and what to raise once the run has ended.

        Raises `Aborted` if this process cannot end the run.
        """
        outcome, to_raise = await self._run_in_own_task(work)
        if isinstance(outcome, Aborted | Halted):
            self.halt(outcome)
        elif not isinstance(outcome, Kept | Exception | Paused | asyncio.CancelledError):
            to_raise = outcome  # KeyboardInterrupt, SystemExit and their like
            self.halt(Halted.interrupted())
        if isinstance(self.stop, Aborted):
            raise self.stop
        return outcome, to_raise

    async def _run_in_own_task(
        self, work: Callable[[Execution], Awaitable[T]]
    ) -> tuple[T | BaseException, BaseException | None]:
        """What the work returned or raised, and a cancel of the caller's, to be raised."""
        outcomes: list[T | BaseException] = []

        async def main() -> None:
            try:
                outcomes.append(await work(self))
            except BaseException as error:
                outcomes.append(error)
            self._over.set()

        self._task = self.loop.create_task(main())
        self._task.add_done_callback(lambda _: self._over.set())  # if cancelled before it starts
        self._set_timer()
        outer_cancel = None
        while not self._over.is_set():
            try:
                await self._over.wait()
            except asyncio.CancelledError as cancel:  # Ctrl-C, or the caller gave up
                outer_cancel = cancel
                self.interrupt(Halted.interrupted())
        if self._timer is not None:
            self._timer.cancel()
        return outcomes[0] if outcomes else asyncio.CancelledError(), outer_cancel

    def _set_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self.ends_at is not None and not self.is_over:
            self._timer = self.loop.call_at(self.ends_at, self._out_of_time)

    @contextlib.contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """A wait that counts towards neither the deadline nor any worker's timeout."""
        began, ends_at = self.loop.time(), self.ends_at
        stopped = {clock: clock.when() for clock in self.timeouts if not clock.expired()}
        for clock in stopped:
            clock.reschedule(None)
        self.ends_at = None
        self._set_timer()
        try:
            yield
        finally:
            waited = self.loop.time() - began
            self._began += waited
            self.ends_at = None if ends_at is None else ends_at + waited
            self._set_timer()
            for clock, when in stopped.items():
                if clock in self.timeouts and when is not None:
                    clock.reschedule(when + waited)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Marks a write's body and the storing of its result, which `wind_down` waits for."""
        self._writing = True
        try:
            yield
        finally:
            self._writing = False
            if self._winding_down:
                self.loop.call_soon(self.wind_down)

    def halt(self, stop: Halted | Aborted) -> Halted | Aborted:
        """Start nothing more. Effects in flight may finish."""
        if self.stop is None or isinstance(stop, Aborted):
            self.stop = stop
        return self.stop

    def wind_down(self) -> None:
        """Start nothing more, let a write in flight finish, and cut the rest short."""
        self._winding_down = True
        (self.halt if self._writing else self.interrupt)(Halted.interrupted())

    def interrupt(self, stop: Halted | Aborted) -> None:
        """Start nothing more, and cut short what is in flight."""
        self.halt(stop)
        if self._task is not None and not self._task.done() and not self._interrupted:
            self._interrupted = True
            self._task.cancel()
            # Code that swallows the cancel is left behind: `stop` denies it any further effect.
            self.loop.call_later(0.5, self._over.set)

    def cancel(self) -> None:
        if not isinstance(self.stop, Aborted):
            self.stop = None
            self.interrupt(Halted(Status.CANCELLED, "The run was cancelled."))

    def lift_deadline(self) -> float:
        """Let the deadline stop nothing more, and give the seconds that were left until it."""
        left = math.inf if self.ends_at is None else self.ends_at - self.loop.time()
        self.ends_at = None
        return left

    def _out_of_time(self) -> None:
        if self.ends_at is None:
            return
        self.interrupt(
            self.budget.exhausted("deadline", f"it has worked for {self.worked():.1f} s")
        )


class Replay:
    """Nothing new runs until every branch has caught up with the journal.

    So code that no longer fits the journal is refused before it has any effect.
    """

    def __init__(self, recorded: Collection[str]) -> None:
        self._entered: set[str] = set()
        for key in recorded:
            self._entered.update(ancestors(key))
        self.behind = 1 if recorded else 0  # how many branches are still replaying
        self._caught_up = asyncio.Event()

    def has_entered(self, key: str) -> bool:
        """Whether effects are recorded under this position."""
        return key in self._entered

    def fork(self, branches: int) -> None:
        if self.behind:
            self.behind += branches - 1

    def branch_caught_up(self) -> None:
        if self.behind:
            self.behind -= 1
            if not self.behind:
                self._caught_up.set()

    async def catch_up(self) -> None:
        """Wait for the other branches, but only a second: they may want a lock that this holds."""
        self.branch_caught_up()
        for _ in range(20):  # in short waits, so that a long replay does not use the time up
            if not self.behind:
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.05):
                    await self._caught_up.wait()
        self.behind = 0
        self._caught_up.set()
