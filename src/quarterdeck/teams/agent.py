"""One specialist, and its loop of thinking and calling tools."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from quarterdeck.core.errors import BadTeam, StepFailed
from quarterdeck.core.model import Message, Model, ModelSettings, ToolCall, ToolSpec, check_model
from quarterdeck.core.options import Count, Duration, Flag, checks_options, in_seconds
from quarterdeck.core.replies import CALL_IN_TEXT, is_call, parse_arguments
from quarterdeck.core.text import check_name, one_line
from quarterdeck.kernel.model_calls import Prompt, Purpose
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.run import Run, execution_of
from quarterdeck.teams.diagram import Drawn
from quarterdeck.teams.history import History, recall
from quarterdeck.teams.prompting import (
    SHAPE,
    AnswerType,
    Example,
    Instructions,
    as_text,
    check_instructions,
    docstring_of,
    example_turns,
    with_instructions,
    with_waiting,
    worked_out,
)
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import fingerprint

HAND_OFF = "hand_off"
ASK_USER = "ask_user"

_ANSWERS = Purpose(answers=True)
_TEXT = {"type": "string"}

_REFUSED = ("invalid", "unknown_tool", "denied", "rejected", "expired")


class Agent(Drawn):
    """A model that works on a task with its tools until it has an answer.

    The text that a function, sync or async, gives as instructions is journaled, so a resume goes on
    under the same ones. After a timeout, the agent goes on from its own transcript.

    Args:
        instructions: Text, or a function from the `Context` to text, called for each task.
        returns: The answer's type. Without one, the answer is text.
        description: What a supervisor or another agent is told about this one. By default, the
            first sentence of the instructions, or of their function's docstring.
        examples: Each is (task, answer), or (task, call, result, ..., answer).
        timeout: Seconds for one task. It is tried once more, and then the run is blocked.
        ask_user: Whether it may ask the user a question, which pauses the run.
        history: What it sees of earlier messages: the last so many, or a `History`. By default
            it sees all of them, except as a supervisor's worker, when it sees none.
        max_repeats: Stops it once it has made the same refused or invalid call so many times
            running. Its task then fails as `blocked`. None lifts the limit.
    """

    agents: Sequence[Team] = ()
    thinks = True
    _validates_output = True

    @checks_options(BadTeam)
    def __init__(
        self,
        name: str,
        instructions: Instructions,
        *,
        tools: Sequence[Tool] = (),
        returns: Any = None,
        model: Model | str | None = None,
        settings: ModelSettings | None = None,
        examples: Sequence[Example] = (),
        description: str | None = None,
        timeout: Duration | None = 300.0,
        ask_user: Flag = False,
        history: History | int | None = None,
        max_repeats: Count | None = 3,
    ) -> None:
        self.name = check_name(name, "An agent's name", BadTeam)
        check_instructions(instructions, name)
        if not isinstance(tools, Iterable):
            raise BadTeam(f"The tools of '{name}' must be a list, not {tools!r:.80}.")
        check_model(model, settings, BadTeam)
        self.instructions: Any = instructions
        about = instructions if isinstance(instructions, str) else docstring_of(instructions)
        self.description = description or one_line(about.partition(". ")[0], 200)
        self.tools = tuple(tools)
        self.returns = returns
        self.model = model
        self.settings = settings
        self.examples = tuple(examples)
        self.timeout = None if timeout is None else in_seconds(timeout)
        if not isinstance(history, History | int | None):
            raise BadTeam(
                f"The history of '{name}' must be a number of exchanges or a History, "
                f"not {history!r:.80}."
            )
        self.history = History(history) if isinstance(history, int) else history
        self.ask_user = ask_user
        self.max_repeats = max_repeats
        self.shape = {"asks the user": ""} if ask_user else {}
        if callable(instructions):
            self.shape |= SHAPE
        if self.history is not None and self.history.summarise:
            self.shape["summarises history before"] = str(self.history.last)
        self._held = by_name(self.tools, name)
        self._loop = AgentLoop(self)

    async def lead(self, run: Run, input: Any) -> Any:
        return (await self._loop.work(run, input)).answer

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, tools=[{', '.join(self._held)}])"


def by_name(tools: Sequence[Tool], agent: str) -> dict[str, Tool]:
    held: dict[str, Tool] = {}
    for tool in tools:
        if hasattr(tool, "lead"):
            raise BadTeam(
                f"'{agent}' has '{tool.name}' among its tools, but workers cannot call workers. "
                "Put both under a Supervisor."
            )
        if not isinstance(tool, Tool):
            raise BadTeam(
                f"'{getattr(tool, '__name__', tool)!s:.80}', given to '{agent}', does not say "
                "whether it reads or writes. Add @qd.read_tool or @qd.write_tool."
            )
        if held.setdefault(tool.name, tool) is not tool or tools.count(tool) > 1:
            raise BadTeam(f"'{agent}' has two tools named '{tool.name}'. Remove or rename one.")
    return held


@dataclass(slots=True)
class Stint:
    """One spell of an agent's work: its turns, and its answer or the call that handed off."""

    turns: Sequence[Message]
    answer: Any = None
    transfer: ToolCall | None = None


class AgentLoop:
    """An agent as one topology runs it: able to hand off to `targets`, and held to `rules`."""

    _instructions: Instructions | None = None  # only if they are a function

    def __init__(
        self, agent: Agent, targets: Sequence[str] = (), rules: str = "", returns: Any = None
    ) -> None:
        self._name = agent.name
        self._targets = targets
        self._max_repeats = agent.max_repeats
        self._history = agent.history or History()
        self._held = {tool.name: tool for tool in agent.tools}
        self._answer = AnswerType(returns or agent.returns, agent.name)
        added = []
        if targets:
            names = {"type": "string", "enum": list(targets)}
            about = "Give the conversation to another agent. Put what it must know in reason."
            added.append(_spec(HAND_OFF, about, reason=_TEXT, agent=names))
        if agent.ask_user:
            about = "Ask the user for something that you need, and wait for the answer."
            added.append(_spec(ASK_USER, about, question=_TEXT))
        self._added = {spec.name for spec in added}
        if clash := self._added & self._held.keys():
            raise BadTeam(f"'{agent.name}' has a tool named '{min(clash)}' already. Rename it.")
        example_turns(agent.examples, agent.name)  # a bad example is refused even if left out
        absent = {HAND_OFF, ASK_USER} - self._added - self._held.keys()
        if callable(text := agent.instructions):
            self._instructions = text
            text = ""
        self._prompt = Prompt(
            f"{text}\n{rules}" if rules else text,
            (*(tool.spec for tool in agent.tools), *added),
            self._answer.spec,
            example_turns([e for e in agent.examples if self._fits(e, absent)], agent.name),
            model=agent.model,
            settings=agent.settings,
        )

    async def work(self, run: Run, task: Any) -> Stint:
        messages: list[Message] = []
        prompt = self._prompt
        held = self._held
        purpose = _ANSWERS
        if self._instructions is not None:
            prompt = with_instructions(prompt, before=await worked_out(run, self._instructions))
        if run.history:
            messages, earlier = await recall(run, self._history, self._name, prompt)
            purpose = Purpose(earlier, answers=True)
        messages.append(Message(role="user", text=as_text(task), files=run.files))
        start = len(messages)
        if waiting := run.waiting:
            prompt = with_waiting(prompt, waiting)
            held = {**held, waiting.withdraw.name: waiting.withdraw}
        repeats = _Repeats(self._name, self._max_repeats) if self._max_repeats else None
        while True:
            reply, answer, transfer = await run.think(prompt, messages, self._parse, purpose)
            if reply is None:
                return Stint(messages[start:], answer)
            if any(made.name in self._added for made in reply.calls):
                results = await self._results(run, held, reply.calls, transfer)
            else:
                results = await run.carry_out(reply.calls, held)
            messages += [reply, *results]
            if transfer is not None:
                return Stint(messages[start:], transfer=transfer)
            if repeats is not None:
                repeats.check(run, reply.calls, results)

    async def _results(
        self,
        run: Run,
        held: Mapping[str, Tool],
        calls: Sequence[ToolCall],
        transfer: ToolCall | None,
    ) -> list[Message]:
        """One result for each call, in their order, when the topology handles some of them."""
        own = [made for made in calls if made.name not in self._added]
        work = [run.carry_out(own, held)] if own else []
        work += [_ask(run, made) for made in calls if made.name == ASK_USER and made not in own]
        results = {m.call_id: m for some in await run.gather(*work, in_order=True) for m in some}
        for made in calls:
            if made is transfer:
                results[made.id] = run.reply(made, "Accepted.")
            elif made.id not in results:
                results[made.id] = run.reply(made, "Not taken: the first hand_off stands.")
        return [results[made.id] for made in calls]

    def _parse(self, reply: Message) -> tuple[Message | None, Any, ToolCall | None]:
        """A turn with calls and its hand-off, if it has one, or else the answer."""
        if not reply.calls:
            if is_call(reply.text, (*self._held, *self._added)):
                raise ValueError(CALL_IN_TEXT)
            return None, self._answer.parse(reply.text), None
        transfer = None
        for made in reply.calls:
            if made.name in self._added and (made.name == ASK_USER or transfer is None):
                self._check(made)
                transfer = made if made.name == HAND_OFF else transfer
        return reply, None, transfer

    def _check(self, made: ToolCall) -> None:
        args = parse_arguments(made.arguments)
        if made.name == HAND_OFF and args.get("agent") not in self._targets:
            raise ValueError(f"agent must be one of: {', '.join(self._targets)}")
        field = "reason" if made.name == HAND_OFF else "question"
        if not isinstance(args.get(field), str) or not args[field].strip():
            raise ValueError(f"give {made.name} a {field}")

    def _fits(self, example: Example, absent: Collection[str]) -> bool:
        """Whether an example shows only what the agent can do here."""
        for reply in example[1::2]:
            for made in reply if isinstance(reply, list) else [reply]:
                if not isinstance(made, ToolCall):
                    continue
                if made.name in absent:
                    return False
                is_transfer = made.name == HAND_OFF and HAND_OFF in self._added
                if (
                    is_transfer
                    and parse_arguments(made.arguments).get("agent") not in self._targets
                ):
                    return False
        return True


async def _ask(run: Run, made: ToolCall) -> list[Message]:
    return [run.reply(made, await run.ask(parse_arguments(made.arguments)["question"]))]


def _spec(name: str, description: str, **fields: object) -> ToolSpec:
    return ToolSpec(
        name, description, {"type": "object", "properties": fields, "required": list(fields)}
    )


class _Repeats:
    """Counts each refused call, for as long as every reply makes it again."""

    def __init__(self, agent: str, most: int) -> None:
        self._agent = agent
        self._most = most
        self._counts: dict[str, int] = {}

    def check(self, run: Run, calls: Sequence[ToolCall], results: Sequence[Message]) -> None:
        counts: dict[str, int] = {}
        for made, result in zip(calls, results, strict=True):
            if result.is_error and run.outcome_of(made) in _REFUSED:
                key = _identity(made)
                counts[key] = counts.get(key, self._counts.get(key, 0)) + 1
                # A run that once went on from here, under a higher limit, must still replay.
                if counts[key] >= self._most and execution_of(run).upcoming() is None:
                    raise StepFailed(
                        f"'{self._agent}' was stopped after making the same call of "
                        f"'{made.name}' {counts[key]} times running. {one_line(result.text, 300)}",
                        status="blocked",
                    )
        self._counts = counts


def _identity(made: ToolCall) -> str:
    try:
        return fingerprint([made.name, parse_arguments(made.arguments)])
    except (ValueError, ArithmeticError, KeyError, TypeError, RecursionError):
        return fingerprint([made.name, made.arguments])
