"""An agent's loop of thinking and calling tools, with the calls that a topology adds to its own."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from quarterdeck.core.errors import BadTeam
from quarterdeck.core.markup import CALL_IN_TEXT, is_call
from quarterdeck.core.model import Message, Model, ModelSettings, ToolCall, ToolSpec
from quarterdeck.core.replies import parse_arguments
from quarterdeck.kernel.model_calls import Prompt, Purpose
from quarterdeck.kernel.run import Run
from quarterdeck.teams.history import History, recall
from quarterdeck.teams.instructions import Instructions, with_instructions, worked_out
from quarterdeck.teams.prompting import Answer, Example, as_text, example_turns, with_waiting
from quarterdeck.teams.repeats import Repeats
from quarterdeck.tools.tool import Tool

HAND_OFF, ASK_USER = "hand_off", "ask_user"

_ANSWERS = Purpose(answers=True)
_TEXT = {"type": "string"}


class Specialist(Protocol):
    """What the loop needs to know of an agent."""

    name: str
    instructions: Any
    tools: tuple[Tool, ...]
    returns: Any
    model: Model | str | None
    settings: ModelSettings | None
    examples: tuple[Example, ...]
    ask_user: bool
    max_repeats: int | None
    history: History | None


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
        self, agent: Specialist, targets: Sequence[str] = (), rules: str = "", returns: Any = None
    ) -> None:
        self._name, self._targets = agent.name, targets
        self._max_repeats = agent.max_repeats
        self._history = agent.history or History()
        self._held = {tool.name: tool for tool in agent.tools}
        self._answer = Answer(returns or agent.returns, agent.name)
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
            self._instructions, text = text, ""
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
        prompt, held, purpose = self._prompt, self._held, _ANSWERS
        if self._instructions is not None:
            prompt = with_instructions(prompt, before=await worked_out(run, self._instructions))
        if run.history:
            messages, earlier = await recall(run, self._history, self._name, prompt)
            purpose = Purpose(earlier, answers=True)
        messages.append(Message("user", as_text(task), files=run.files))
        start = len(messages)
        if waiting := run.waiting:
            prompt = with_waiting(prompt, waiting)
            held = {**held, waiting.withdraw.name: waiting.withdraw}
        repeats = Repeats(self._name, self._max_repeats) if self._max_repeats else None
        while True:
            reply, answer, transfer = await run.think(prompt, messages, self._parse, purpose)
            if reply is None:
                return Stint(messages[start:], answer)
            if self._added and self._added.intersection(made.name for made in reply.calls):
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
