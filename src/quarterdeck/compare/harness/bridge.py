"""A runner as a team, so that the kernel budgets, gates and journals what it does.

A team's code is replayed after each pause, and a runner's cannot be. So the runner lives in a task
of its own and posts requests, and it is the list of those that is replayed.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, get_args

from quarterdeck.compare.harness.entrants import Entrant
from quarterdeck.compare.harness.runner import Outcome, Runner, Task
from quarterdeck.compare.records import TerminalReason
from quarterdeck.core.errors import StepFailed, ToolFailed
from quarterdeck.core.model import Message
from quarterdeck.kernel.model_calls import Prompt
from quarterdeck.kernel.run import Run
from quarterdeck.teams.prompting import conversation

_GRACE = 0.5


@dataclass(frozen=True, slots=True)
class _Request:
    perform: Callable[[Run], Awaitable[Any]]
    writes: bool
    answer: asyncio.Future[Any]

    async def serve(self, run: Run) -> None:
        try:
            value = await self.perform(run)
        except Exception as error:
            if not self.answer.done():
                self.answer.set_exception(error)
        else:
            if not self.answer.done():
                self.answer.set_result(value)


class Bridge:
    """One for each trial. Set `limits` before each message, and `stop` it after."""

    agents = ()

    def __init__(self, runner: Runner, entrant: Entrant, seed: int) -> None:
        self.name, self.tools, self.limits = (
            entrant.name,
            tuple(entrant.tools.values()),
            entrant.limits,
        )
        self._runner, self._entrant, self._seed = runner, entrant, seed
        self._work: asyncio.Task[Outcome] | None = None
        self._inbox: list[_Request] = []
        self._batches: list[list[_Request]] = []
        self._news, self._cancel = asyncio.Event(), asyncio.Event()

    async def lead(self, run: Run, input: Any) -> Any:
        work = self._work = self._work or self._start(run, input)
        for number in count():
            if number == len(self._batches):
                while not self._inbox and not work.done():
                    self._news.clear()
                    await self._news.wait()
                if work.done():
                    break
                self._batches.append(self._inbox)
                self._inbox = []
            batch = self._batches[number]
            writes = any(request.writes for request in batch)
            await run.gather(*(request.serve(run) for request in batch), in_order=writes)
        return await _artifact(run, work)

    async def stop(self) -> None:
        work, self._work = self._work, None
        if work is not None and not work.done():
            self._cancel.set()
            await asyncio.wait([work], timeout=_GRACE)
            if work.cancel():
                await asyncio.wait([work], timeout=_GRACE)
        if work is not None and work.done() and not work.cancelled():
            work.exception()  # the run has ended already, for a reason of its own
        self._inbox, self._batches, self._cancel = [], [], asyncio.Event()

    def _start(self, run: Run, input: Any) -> asyncio.Task[Outcome]:
        cancel, held = self._cancel, self._entrant.tools

        async def post(perform: Callable[[Run], Awaitable[Any]], writes: bool = False) -> Any:
            if cancel.is_set() or cancel is not self._cancel:
                raise StepFailed("The trial is over.", status="budget_exhausted")
            request = _Request(perform, writes, asyncio.get_running_loop().create_future())
            self._inbox.append(request)
            self._news.set()
            return await request.answer

        def think(prompt: Prompt, messages: Sequence[Message]) -> Awaitable[Message]:
            sent = tuple(messages)
            return post(lambda run: run.think(prompt, sent, lambda reply: reply))

        async def call(name: str, /, **args: Any) -> Any:
            if name not in held:
                why = f"There is no tool {name!r}. The tools: {', '.join(held)}."
                raise ToolFailed(why, tool=name, outcome="unknown_tool")
            return await post(lambda run: run.call(held[name], **args), held[name].writes)

        task = Task(
            input,
            run.context.caller,
            self._seed,
            conversation(run.history),
            {agent.name: agent.instructions for agent in self._entrant.agents},
            [tool.spec for tool in self.tools],
            think,
            call,
            lambda question: post(lambda run: run.ask(question)),
        )
        work = asyncio.create_task(self._runner.run(task, self.limits, cancel))
        work.add_done_callback(lambda _: self._news.set())
        return work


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
