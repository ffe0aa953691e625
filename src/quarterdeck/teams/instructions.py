"""Instructions that are text, or a function of the context that gives the text."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial

from quarterdeck.core.errors import BadTeam
from quarterdeck.kernel.model_calls import Prompt
from quarterdeck.kernel.run import Run
from quarterdeck.tools.context import Context
from quarterdeck.values.schema import is_async

Instructions = str | Callable[[Context], str | Awaitable[str]]

# They are worked out in a step, which a run that began with plain text does not have.
SHAPE = {"instructions from a function": ""}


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
