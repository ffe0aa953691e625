"""Asking a model the gate's own question about what the user asked for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from quarterdeck.core.model import Message, Model
from quarterdeck.core.results import Status
from quarterdeck.gate import judge
from quarterdeck.kernel.model_calls import Prompt
from quarterdeck.kernel.run import Run
from quarterdeck.runtime import Runtime


class Answer(NamedTuple):
    yes: bool
    error: str = ""


class Judge:
    """A team of one, so that each question gets the kernel's retries and limits."""

    name, agents, thinks = judge.AGENT, (), True

    def __init__(self, model: Model | str) -> None:
        self.runtime = Runtime(model=model)

    async def ask(self, said: Sequence[str], phrase: str) -> Answer:
        if not said:
            return Answer(False)
        result = await self.runtime.run(self, judge.question(said, phrase).text)
        await self.runtime.prune(0, stopped=True)
        if result.status is Status.COMPLETED:
            return Answer(result.output)
        return Answer(False, f"the judge failed: {result.reason}")

    async def lead(self, run: Run, input: Any) -> bool:
        prompt, question = Prompt(judge.INSTRUCTIONS), Message("user", input)
        yes: bool = await run.think(prompt, [question], lambda reply: judge.is_yes(reply.text))
        return yes
