"""What topologies share when they talk to a model: instructions, examples and typed answers."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from quarterdeck.core.errors import BadTeam
from quarterdeck.core.model import Message, ToolCall, ToolSpec
from quarterdeck.core.replies import find_json
from quarterdeck.core.results import Exchange, Status
from quarterdeck.core.text import LONGEST_RESULT, shortened, utf8_safe
from quarterdeck.journal.conversation import ANYONE
from quarterdeck.kernel.model_calls import Prompt
from quarterdeck.kernel.run import Run
from quarterdeck.kernel.shortening import cut
from quarterdeck.kernel.waiting import Waiting
from quarterdeck.tools.context import Context
from quarterdeck.values.codec import dumps, encode, to_text
from quarterdeck.values.schema import adapter_for, is_async, json_schema

Example = Sequence[Any]
"""A task, any number of (call, result) pairs, and a last reply: a call or the answer."""

Instructions = str | Callable[[Context], str | Awaitable[str]]

# They are worked out in a step, which a run that began with plain text does not have.
SHAPE = {"instructions from a function": ""}


def as_text(value: Any) -> str:
    return value if type(value) is str else to_text(encode(value))


class AnswerType:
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
            turns += _results(open_calls, said) or [Message(role="user", text=as_text(said))]
            made = reply if isinstance(reply, list) else [reply]
            if made and all(isinstance(each, ToolCall) for each in made):
                ids = (f"example_{len(turns)}_{number}" for number in range(len(made)))
                open_calls = tuple(replace(each, id=next(ids)) for each in made)
                turns.append(Message(role="assistant", text="", calls=open_calls))
            else:
                open_calls = ()
                turns.append(Message(role="assistant", text=as_text(reply)))
        turns += _results(open_calls, "ok")  # providers refuse a call that has no result
    return tuple(turns)


def _results(calls: Sequence[ToolCall], result: Any) -> list[Message]:
    each = result if len(calls) > 1 and isinstance(result, list) else [result] * len(calls)
    if len(each) != len(calls):
        raise BadTeam(f"An example needs one result for each of its calls, not {result!r:.80}.")
    return [
        Message(role="tool", text=as_text(value), call_id=made.id, name=made.name)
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
            turns.append(Message(role="user", text=text, files=exchange.files))
        if agent is not None:
            work = exchange.work.get(agent if exchange.owner else ANYONE, ())
            turns += [cut(message, LONGEST_RESULT) for message in work]
        if exchange.status is not Status.COMPLETED:
            turns.append(Message(role="assistant", text=f"(No answer: {exchange.status}.)"))
        elif exchange.owner or exchange.output is not None:
            turns.append(Message(role="assistant", text=shortened(as_text(exchange.output))))
    return turns


def check_instructions(instructions: object, owner: str) -> None:
    if isinstance(instructions, str):
        return
    try:
        inspect.signature(instructions).bind(None)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise BadTeam(
            f"The instructions of '{owner}' must be text, or a function that takes the context, "
            f"not {instructions!r:.80}."
        ) from None


def docstring_of(fn: object) -> str:
    return (inspect.isroutine(fn) and inspect.getdoc(fn)) or ""


async def text_for(instructions: Instructions, context: Context) -> str:
    if isinstance(instructions, str):
        return instructions
    is_direct = is_async(instructions)
    text = instructions(context) if is_direct else await asyncio.to_thread(instructions, context)
    if not isinstance(text := await text if inspect.isawaitable(text) else text, str):
        raise TypeError(f"the function must return text, not {text!r:.80}")
    return text


async def worked_out(run: Run, instructions: Instructions) -> str:
    """The text for this task. It is journaled, so a resume goes on under the same."""
    text: str = await run.step(text_for, instructions, run.context, name="instructions")
    return text


def with_instructions(prompt: Prompt, before: str = "", after: str = "") -> Prompt:
    return replace(prompt, instructions=f"{before}\n{prompt.instructions}\n{after}".strip())


def joined(parts: Iterable[Instructions]) -> Instructions:
    """Several instructions as one, which are a function if any of them is."""
    distinct = tuple(dict.fromkeys(parts))
    texts = [part for part in distinct if isinstance(part, str)]
    return "\n\n".join(texts) if len(texts) == len(distinct) else partial(_all_of, distinct)


def includes(whole: Instructions, part: Instructions) -> bool:
    """Whether `whole` is sure to say all that `part` does."""
    if isinstance(whole, partial) and whole.func is _all_of:
        return any(includes(each, part) for each in whole.args[0])
    if isinstance(whole, str) and isinstance(part, str):
        return part.strip() in whole
    return whole == part


async def _all_of(parts: Iterable[Instructions], context: Context) -> str:
    return "\n\n".join([await text_for(part, context) for part in parts])
