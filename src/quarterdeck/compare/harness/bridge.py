"""A runner's trial: a guard that also makes its model calls, and whose people answer at once."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeVar, cast, get_args

from quarterdeck.compare.harness.endpoint import Endpoint
from quarterdeck.compare.harness.instruments import Instruments
from quarterdeck.compare.harness.runner import Outcome, Runner, Task
from quarterdeck.compare.records import TerminalReason
from quarterdeck.core.errors import StepFailed, ToolFailed, UsageError
from quarterdeck.core.limits import Limits
from quarterdeck.core.model import Message
from quarterdeck.core.results import Pending, Result, Status
from quarterdeck.gate.facts import Raw
from quarterdeck.guard import outcome as guarded
from quarterdeck.guard.guard import Guard
from quarterdeck.guard.guarded import Guarded, GuardedRun, next_place
from quarterdeck.instrumented import InstrumentedRuntime
from quarterdeck.journal import payloads, positions, views
from quarterdeck.journal.conversation import Exchanges, reply_message
from quarterdeck.journal.slots import ReplySlot
from quarterdeck.kernel.execution import Execution, Frame
from quarterdeck.kernel.model_calls import Prompt
from quarterdeck.kernel.run import Run
from quarterdeck.kernel.signals import Aborted, Halted
from quarterdeck.teams.prompting import conversation, text_for
from quarterdeck.values.codec import decode
from quarterdeck.values.kept import Kept, keep

T = TypeVar("T")

_GRACE = 0.5


class _Thought(NamedTuple):
    prompt: Prompt
    messages: Sequence[Message]
    reply: asyncio.Future[payloads.ModelReply]


class Bridge:
    """Stands behind the runner's guard. `settle` has a person settle an item, and says if one did.

    `error` is a failure of the harness's own, which a runner is not shown and cannot swallow.
    """

    def __init__(
        self,
        runtime: InstrumentedRuntime,
        trial: Instruments,
        run_id: str,
        settle: Callable[[Pending], Awaitable[bool]],
    ) -> None:
        team = Guarded(trial.entrant.name, trial.entrant.tools.values())
        self._sessions = runtime.sessions
        self._guarded = GuardedRun(
            self._sessions, runtime.__aenter__, team, run_id, trial.case.caller, None, self._worked
        )
        self.run_id = run_id
        self.tools = team.tools
        self.endpoint = Endpoint(self._think)
        self.error: Exception | None = None
        self._trial = trial
        self._settle = settle
        self._loop = asyncio.get_running_loop()
        self._began = 0.0
        self._thoughts: list[_Thought] = []
        self._news = asyncio.Event()
        self._over = asyncio.Event()

    async def answer(self, message: Any, limits: Limits) -> Result:
        """Have the runner answer one customer message."""
        self._guarded.limits = limits
        self._over = asyncio.Event()
        self._began = time.monotonic()
        await self._guarded.hear(message, "")
        work = asyncio.create_task(self._run(message, limits))
        over = asyncio.create_task(self._over.wait())
        try:
            while not await self.in_turn(lambda: self._has_ended(work, limits.deadline)):
                left = limits.deadline and limits.deadline - self._worked()
                await asyncio.wait([work, over], timeout=left, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._over.set()
            await asyncio.wait([work, over], timeout=_GRACE)
            if work.cancel():
                await asyncio.wait([work], timeout=_GRACE)
            if work.done() and not work.cancelled():
                work.exception()  # the run has ended already, for a reason of its own
        return views.result(self._guarded.record)

    async def open(self) -> None:
        await self._guarded.open()

    async def in_turn(self, work: Callable[[], Awaitable[T]]) -> T:
        return await self._guarded.in_turn(work)

    async def hear(self, said: Any, key: str, while_waiting: bool = True) -> None:
        """The customer's words are on record already, and a candidate cannot add to them."""

    async def call_in_turn(self, name: str, raw: Raw, call_id: str) -> guarded.Outcome:
        async def see_through() -> guarded.Outcome:
            while True:
                made = await self._guarded.call(name, raw, call_id)
                if made.status != "pending" or not await self._ask_people():
                    return made

        return await self.in_turn(lambda: self._unless_over(see_through))

    async def _run(self, message: Any, limits: Limits) -> Outcome:
        over, record = self._over, self._guarded.record
        guard = Guard(self, self._from_thread)

        async def think(prompt: Prompt, messages: Sequence[Message]) -> Message:
            _refuse_if(over)
            return reply_message(await self._think(prompt, tuple(messages)))

        async def call(name: str, /, **args: Any) -> Any:
            _refuse_if(over)
            if (made := await guard.call(name, args)).ok:
                return made.result
            raise ToolFailed(f"{name} ({made.status}): {made.text}", tool=name, outcome=made.status)

        async def ask(question: str) -> str:
            _refuse_if(over)
            return await self.in_turn(lambda: self._unless_over(lambda: self._ask(question)))

        entrant = self._trial.entrant
        context = views.context(record, self._sessions.services.deps, entrant.name)
        task = Task(
            message,
            decode(record.caller),
            self._trial.seed,
            conversation(Exchanges(record)),
            {agent.name: await text_for(agent.instructions, context) for agent in entrant.agents},
            [tool.spec for tool in self.tools],
            think,
            call,
            ask,
            guard=guard,
            endpoint=self.endpoint,
        )
        return await cast(Runner, entrant.subject).run(task, limits, over)

    async def _has_ended(self, work: asyncio.Task[Outcome], deadline: float | None) -> bool:
        """End the message, if the runner has returned or its time is up."""
        is_late = deadline is not None and self._worked() >= deadline

        async def conclude(ex: Execution) -> Kept:
            await ex.ready()
            place = next_place(ex.record.turn)
            artifact = await self._at(ex, place, lambda run: _artifact(run, work))
            return keep(artifact, None, "the runner's answer")

        if not self._over.is_set() and (work.done() or is_late):
            self._over.set()
            await self._guarded.do(conclude)
        return self._over.is_set()

    async def _ask(self, question: str) -> str:
        place, answer = next_place(self._guarded.record.turn), ""

        async def work(ex: Execution) -> Kept:
            nonlocal answer
            answer = await self._at(ex, place, lambda run: run.ask(question))
            return Kept(None)

        await self._guarded.do(work)
        if await self._ask_people():
            await self._guarded.do(work)
        return answer

    async def _ask_people(self) -> bool:
        """Whether the run can go on. The time that people take is not the runner's."""
        began = time.monotonic()
        items = await self._sessions.store.pending(self.run_id, None, 100)
        settled = [await self._settle(item) for item in items]
        self._began += time.monotonic() - began
        return bool(settled) and all(settled)

    async def _think(self, prompt: Prompt, messages: Sequence[Message]) -> payloads.ModelReply:
        """Tool calls take turns, but a model call joins those that are in flight."""
        thought = _Thought(prompt, messages, self._loop.create_future())
        self._thoughts.append(thought)
        self._news.set()

        async def unless_served() -> None:
            try:
                if not thought.reply.done():
                    await self._unless_over(lambda: self._guarded.do(self._think_all))
            except StepFailed as refusal:
                self._thoughts.clear()
                if not thought.reply.done():
                    thought.reply.set_exception(refusal)

        self._sessions.services.spawn(self.in_turn(unless_served))
        return await thought.reply

    async def _think_all(self, ex: Execution) -> Kept:
        async def serve(place: int, thought: _Thought) -> None:
            prompt, messages, reply = thought
            try:
                await self._at(ex, place, lambda run: run.think(prompt, messages, lambda it: it))
            except (Halted, Aborted) as stop:
                ex.halt(stop)
            except Exception as error:
                if not reply.done():
                    reply.set_exception(error)
            else:
                key = positions.child(str(ex.record.turn.number), place)
                if not reply.done():
                    reply.set_result(ex.record.at(key, ReplySlot).reply)

        places = count(next_place(ex.record.turn))
        running: list[asyncio.Task[None]] = []
        async with asyncio.TaskGroup() as group:
            while self._thoughts or not all(task.done() for task in running):
                while self._thoughts:
                    running += [group.create_task(serve(next(places), self._thoughts.pop(0)))]
                    running[-1].add_done_callback(lambda _: self._news.set())
                self._news.clear()
                await self._news.wait()
        return Kept(None)

    async def _unless_over(self, work: Callable[[], Awaitable[T]]) -> T:
        _refuse_if(self._over)
        try:
            value = await work()
        except Exception as error:
            self.error = error
        if self.error or self._guarded.record.status is not Status.COMPLETED:
            self._over.set()
        _refuse_if(self._over)
        return value

    async def _at(self, ex: Execution, place: int, effect: Callable[[Run], Awaitable[T]]) -> T:
        frame = Frame(self._guarded.team, ex.journal.author((ex.record.team,)))

        async def perform() -> T:
            ex.branch().count = place
            return await effect(Run(ex))

        return cast(T, await ex.within(str(ex.record.turn.number), frame, perform))

    def _worked(self) -> float:
        return time.monotonic() - self._began

    def _from_thread(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            is_own_loop = asyncio.get_running_loop() is self._loop
        except RuntimeError:
            is_own_loop = False
        if is_own_loop:
            work.close()
            raise UsageError("This would block the comparison. Call it in asyncio.to_thread.")
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


def _refuse_if(over: asyncio.Event) -> None:
    if over.is_set():
        raise StepFailed("The trial is over.", status="budget_exhausted")


async def _artifact(run: Run, work: asyncio.Task[Outcome]) -> Any:
    if work.cancelled():
        raise StepFailed("The runner cancelled itself.")
    outcome = work.result()
    if not isinstance(outcome, Outcome) or outcome.terminal_reason not in get_args(TerminalReason):
        reasons = ", ".join(get_args(TerminalReason))
        raise StepFailed(
            f"The runner returned {outcome!r:.80}, not an Outcome with one of {reasons}."
        )
    if outcome.trace_id is not None:
        await run.step(str, outcome.trace_id, name="runner_trace_id")
    if outcome.terminal_reason == "completed":
        return outcome.artifact
    run.so_far(outcome.artifact)
    raise StepFailed(f"The runner ended {outcome.terminal_reason}.", status=outcome.terminal_reason)
