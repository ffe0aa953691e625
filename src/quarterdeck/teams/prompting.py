"""What topologies share when they talk to a model: tasks, examples and typed answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from quarterdeck.core.errors import BadTeam
from quarterdeck.core.model import Message, ToolCall, ToolSpec
from quarterdeck.core.replies import find_json
from quarterdeck.core.results import Exchange, Status
from quarterdeck.core.text import utf8_safe
from quarterdeck.journal.conversation import ANYONE
from quarterdeck.kernel.model_calls import Prompt
from quarterdeck.kernel.shortening import cut
from quarterdeck.kernel.waiting import Waiting
from quarterdeck.values.codec import dumps, encode, to_text
from quarterdeck.values.schema import adapter_for, json_schema

# A longer one could use up the budget of every later message before a model saw it.
_LONGEST_EARLIER_RESULT = 100_000

Example = Sequence[Any]
"""A task, any number of (call, result) pairs, and a last reply: a call or the answer."""


def as_text(value: Any) -> str:
    return value if type(value) is str else to_text(encode(value))


class Answer:
    """The final answer that an agent or supervisor must give: text, or JSON of a type."""

    def __init__(self, returns: Any, owner: str) -> None:
        typed = returns not in (None, str)
        self._adapter = adapter_for(returns, f"The return type of '{owner}'") if typed else None
        self.spec = self._adapter and ToolSpec("answer", "", json_schema(self._adapter))

    def parse(self, text: str) -> Any:
        """Raises ValueError with what is wrong, for the model to repair."""
        if not text:
            raise ValueError("it was empty")
        if self._adapter is None:
            return text
        try:
            data = find_json(utf8_safe(text))
        except ValueError as not_json:
            try:  # one of a set of words, given without its quotes
                return self._adapter.validate_python(text)
            except ValueError:
                raise not_json from None
        return self._adapter.validate_json(dumps(data))


def example_turns(examples: Sequence[Example], owner: str) -> tuple[Message, ...]:
    """Examples as chat turns."""
    turns: list[Message] = []
    for example in examples:
        if isinstance(example, str) or not isinstance(example, Sequence) or len(example) % 2:
            raise BadTeam(
                f"Each example of '{owner}' is (task, answer), or (task, call, result, ..., "
                f"answer), not {example!r:.80}."
            )
        open_calls: tuple[ToolCall, ...] = ()
        for said, reply in zip(example[::2], example[1::2], strict=True):
            turns += _results(open_calls, said) or [Message("user", as_text(said))]
            made = reply if isinstance(reply, list) else [reply]
            if made and all(isinstance(each, ToolCall) for each in made):
                ids = (f"example_{len(turns)}_{number}" for number in range(len(made)))
                open_calls = tuple(replace(each, id=next(ids)) for each in made)
                turns.append(Message("assistant", "", open_calls))
            else:
                open_calls = ()
                turns.append(Message("assistant", as_text(reply)))
        turns += _results(open_calls, "ok")  # providers refuse a call that has no result
    return tuple(turns)


def _results(calls: Sequence[ToolCall], result: Any) -> list[Message]:
    each = result if len(calls) > 1 and isinstance(result, list) else [result] * len(calls)
    if len(each) != len(calls):
        raise BadTeam(f"An example needs one result for each of its calls, not {result!r:.80}.")
    return [
        Message("tool", as_text(value), call_id=made.id, name=made.name)
        for made, value in zip(calls, each, strict=True)
    ]


def with_waiting(prompt: Prompt, waiting: Waiting) -> Prompt:
    """The prompt of someone who is told what waits, and can withdraw it."""
    tools = [tool for tool in prompt.tools if tool.name != waiting.withdraw.name]
    instructions = f"{prompt.instructions}\n{waiting.note}"
    return replace(prompt, instructions=instructions, tools=(*tools, waiting.withdraw.spec))


def conversation(history: Sequence[Exchange], agent: str | None = None) -> list[Message]:
    """Earlier messages and answers, with `agent`'s own tool calls and their results between."""
    turns: list[Message] = []
    for exchange in history:
        if exchange.owner or exchange.input is not None:
            text = as_text(exchange.input) or ("" if exchange.files else "(No text.)")
            turns.append(Message("user", text, files=exchange.files))
        if agent is not None:
            work = exchange.work.get(agent if exchange.owner else ANYONE, ())
            turns += [cut(message, _LONGEST_EARLIER_RESULT) for message in work]
        if exchange.status is not Status.COMPLETED:
            turns.append(Message("assistant", f"(No answer: {exchange.status}.)"))
        elif exchange.owner or exchange.output is not None:
            turns.append(Message("assistant", as_text(exchange.output)))
    return turns
