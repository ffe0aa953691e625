"""A supervisor's two ways to choose the next worker: a model, or a function."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from quarterdeck.core.errors import StepFailed
from quarterdeck.core.model import Message, ToolCall, ToolSpec
from quarterdeck.core.replies import find_json, parse_arguments
from quarterdeck.core.results import Exchange, Report
from quarterdeck.core.text import labelled
from quarterdeck.kernel.model_calls import Prompt, Purpose
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.run import Run
from quarterdeck.teams.inputs import takes_fields
from quarterdeck.teams.members import as_output, packed, unpacked
from quarterdeck.teams.prompting import AnswerType, as_text, conversation, with_waiting
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, dumps
from quarterdeck.values.declared import is_record
from quarterdeck.values.schema import is_async

MAX_TASK = 8000
"""The most characters in a task that a model writes, or in a report as a supervisor reads it."""

_REFUSED = ("denied", "rejected", "expired")
_WINDOW = 32  # turns; the older half is dropped at once, so that the cached prefix seldom changes
_WORTH_PASSING_ON = 320  # characters; a shorter report costs less to write again than `finish` does


@dataclass(frozen=True, slots=True)
class Delegation:
    """A choice of worker. With no `task`, the worker gets the request and the reports so far."""

    worker: str
    task: Any = None
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Finish:
    """The choice to end with this output."""

    output: Any


@dataclass(frozen=True, slots=True)
class Progress:
    """What a `route=` function decides from."""

    input: Any
    reports: Sequence[Report]
    history: Sequence[Exchange] = ()


def decision_tools(workers: Sequence[str], answer: AnswerType) -> tuple[ToolSpec, ToolSpec]:
    text = {"type": "string"}
    names = {"type": "string", "enum": list(workers)}
    delegate = _object({"reason": text, "worker": names, "task": text}, 3)
    finish = _object({"reason": text, "answer": text, "answer_from": names, "not_done": text}, 1)
    if answer.spec is not None:  # a typed answer is the reply itself, where its schema is enforced
        del finish["properties"]["answer"]
    return (
        ToolSpec("delegate", "Give a worker a task.", delegate),
        ToolSpec("finish", "End. answer_from passes on that worker's last answer.", finish),
    )


def _object(properties: Json, required: int) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)[:required]}


def call_in_text(reply: Message, tool: str, field: str) -> Sequence[ToolCall]:
    """The reply's calls. Some models write a decision as JSON text instead."""
    if reply.calls or "{" not in reply.text:
        return reply.calls
    try:
        data = find_json(reply.text)
    except ValueError:
        return ()
    if not isinstance(data, dict):
        return ()
    if data.get("name") in (tool, "finish") and "arguments" in data:
        return [ToolCall(name=data["name"], arguments=as_text(data["arguments"]))]
    return [ToolCall(name=tool, arguments=as_text(data))] if field in data else ()


def _needs_finish(report: Report) -> bool:
    """Whether there is something to own up to, or an answer that is better passed on as it is."""
    is_short = isinstance(report.output, str) and len(report.output) <= _WORTH_PASSING_ON
    return bool(report.problems) or not (report.ok and is_short)


def _without_reasons(reply: Message, choice: Sequence[Delegation]) -> Message:
    """A reply that a provider has signed is left as it was written."""
    if not reply.calls or reply.opaque or any(made.opaque for made in reply.calls):
        return reply
    calls = [
        ToolCall(made.name, dumps({"worker": chosen.worker, "task": chosen.task}), made.id)
        for made, chosen in zip(reply.calls, choice, strict=True)
    ]
    return Message(role="assistant", text=reply.text, calls=tuple(calls), provider=reply.provider)


class ModelRouter:
    """Keeps the supervisor's transcript for one run: its own choices and the reports on them.

    All of it is sent again with every call. So `finish` is described only once it has a use that a
    plain answer lacks, and only the first reason is repeated. The journal has them all.
    """

    _reply: Message  # the turn whose delegations are being worked on

    def __init__(
        self, run: Run, input: Any, prompt: Prompt, answer: AnswerType, team: Team
    ) -> None:
        self._run = run
        self._answer = answer
        self._team = team
        self._workers = {worker.name: worker for worker in team.agents}
        self._opening = conversation(run.history)
        self._purpose = Purpose(range(len(self._opening)), answers=True)
        self._opening.append(Message(role="user", text=as_text(input), files=run.files))
        self._held: dict[str, Tool] = {}
        if waiting := run.waiting:
            prompt = with_waiting(prompt, waiting)
            self._held[waiting.withdraw.name] = waiting.withdraw
        self._prompt = self._with_finish = prompt
        if not any(made.name == "finish" for shown in prompt.examples for made in shown.calls):
            self._prompt = replace(prompt, tools=[t for t in prompt.tools if t.name != "finish"])
        self._turns: list[list[Message]] = []
        self._messages = list(self._opening)
        self._answers: dict[str, Any] = {}

    async def choose(self, reports: Sequence[Report]) -> Finish | Sequence[Delegation]:
        reply, choice, not_done = await self._run.think(
            self._prompt, self._messages, self._parse, self._purpose
        )
        if not choice:  # it withdrew a waiting call, and has yet to choose
            turn = [reply, *await self._run.carry_out(reply.calls, self._held)]
            self._turns.append(turn)
            self._messages += turn
            return await self.choose(reports)
        if not_done:
            self._run.not_done("request", not_done)
        if not isinstance(choice, Finish):
            self._reply = _without_reasons(reply, choice) if self._turns else reply
        return choice

    def observe(self, reports: Sequence[Report], texts: Sequence[str]) -> None:
        turn = [self._reply]
        for number, report in enumerate(reports):
            text = texts[number]
            if report.ok:
                self._remember(report)
            if self._prompt is not self._with_finish and _needs_finish(report):
                self._prompt = self._with_finish
            if self._reply.calls:
                call_id = self._reply.calls[number].id
                turn.append(
                    Message(
                        role="tool",
                        text=text,
                        call_id=call_id,
                        name="delegate",
                        is_error=not report.ok,
                    )
                )
            else:
                turn.append(Message(role="user", text=labelled(report.worker, text)))
        self._turns.append(turn)
        self._messages += turn
        if len(self._turns) > _WINDOW:
            del self._turns[: _WINDOW // 2]
            self._messages = [*self._opening, *(m for kept in self._turns for m in kept)]

    def _remember(self, report: Report) -> None:
        """An "it is allowed" from before a refusal would mislead alone, so the refusal joins it."""
        refused = report.problems and any(p.outcome in _REFUSED for p in report.problems)
        if refused and self._answer.spec is None:
            for worker, answer in self._answers.items():
                if isinstance(answer, str):
                    self._answers[worker] = f"{answer}\n{as_text(report.output)}"
        self._answers[report.worker] = report.output

    def _parse(self, reply: Message) -> tuple[Message, Finish | Sequence[Delegation], str]:
        typed = self._answer.spec is not None
        calls = reply.calls if typed else call_in_text(reply, "delegate", "worker")
        if not calls:
            return reply, Finish(self._answer.parse(reply.text)), ""
        if self._held and all(made.name in self._held for made in calls):
            return reply, (), ""
        if len(calls) == 1 and calls[0].name == "finish":
            args = parse_arguments(calls[0].arguments)
            return reply, self._finish(args), as_text(args.get("not_done") or "")
        return reply, list(map(self._delegation, calls)), ""

    def _finish(self, args: dict[str, Json]) -> Finish:
        source = args.get("answer_from")
        if not source:
            return Finish(self._answer.parse(as_text(args.get("answer") or "")))
        if not isinstance(source, str) or source not in self._answers:
            given = ", ".join(self._answers) or "none yet"
            raise ValueError(f"answer_from must be a worker that has answered ({given})")
        output = self._answers[source]
        kinds = (self._team, self._workers[source])
        ours, theirs = (getattr(each, "returns", None) for each in kinds)
        if ours is None or ours == theirs:
            return Finish(output)
        if self._answer.spec is None or is_record(output):
            with contextlib.suppress(StepFailed):  # an instance of the type is valid as it is
                return Finish(as_output(self._team, output))
        return Finish(self._answer.parse(as_text(output)))

    def _delegation(self, made: ToolCall) -> Delegation:
        if made.name != "delegate":
            raise ValueError("call delegate one or more times, or else finish alone")
        args = parse_arguments(made.arguments)
        worker = args.get("worker")
        task = args.get("task")
        reason = args.get("reason")
        if not isinstance(worker, str) or worker not in self._workers:
            raise ValueError(f"worker must be one of: {', '.join(self._workers)}")
        if isinstance(task, dict) and takes_fields(self._workers[worker]):
            task = dumps(task)
        if not isinstance(task, str) or not task.strip() or len(task) > MAX_TASK:
            raise ValueError(f"task must be text of 1 to {MAX_TASK} characters")
        if not isinstance(reason, str) or not reason.strip():
            raise ValueError("give a reason")
        return Delegation(worker, task, reason)


class CodeRouter:
    """Asks a `route=` function, as a journaled step."""

    def __init__(self, run: Run, input: Any, route: Callable[[Progress], Any], team: Team) -> None:
        self._run = run
        self._input = input
        self._route = route
        self._team = team
        self._workers = {worker.name: worker for worker in team.agents}

    async def choose(self, reports: Sequence[Report]) -> Finish | Sequence[Delegation]:
        progress = Progress(self._input, tuple(reports), self._run.history)
        route = self._ask_async if is_async(self._route) else self._ask
        choice = await self._run.step(route, progress, name="route")
        if isinstance(choice, list):
            return [Delegation(**each) for each in choice]
        if choice is not None:
            return Finish(unpacked(self._team, "output", choice))
        return Finish(self._output(reports[-1].output if reports else None, reports))

    def observe(self, reports: Sequence[Report], texts: Sequence[str]) -> None:
        pass

    def _ask(self, progress: Progress) -> Any:
        return self._checked(self._route(progress), progress)

    async def _ask_async(self, progress: Progress) -> Any:
        return self._checked(await self._route(progress), progress)

    def _output(self, output: Any, reports: Sequence[Report]) -> Any:
        source = next((each.worker for each in reversed(reports) if each.output is output), "")
        return as_output(self._team, output, self._workers.get(source))

    def _checked(self, choice: Any, progress: Progress) -> Any:
        if choice in (None, []) and progress.reports and not (last := progress.reports[-1]).ok:
            # Raised inside the step, so that a resume tries the worker and then routes again.
            failure = StepFailed(
                f"'{last.worker}' failed: {last.error}",
                status="failed" if last.status == "completed" else last.status,
            )
            failure.positions = list(last.positions)
            raise failure
        if choice is None:
            return None
        if isinstance(choice, Finish):
            return packed(self._team, "output", self._output(choice.output, progress.reports))
        chosen = []
        for each in choice if isinstance(choice, list) else [choice]:
            delegation = each if isinstance(each, Delegation) else Delegation(each)
            if delegation.worker not in self._workers:
                raise StepFailed(
                    f"route chose {delegation.worker!r:.80}. Return one of "
                    f"{', '.join(self._workers)}, a qd.Delegation, a list of those, or None or "
                    "qd.Finish(output) to finish."
                )
            chosen.append(delegation)
        return chosen or None
