"""One specialist: a model, its instructions, and the tools that it holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from quarterdeck.core.errors import BadTeam
from quarterdeck.core.model import Message, Model, ModelSettings
from quarterdeck.core.text import check_name, one_line
from quarterdeck.core.tools import Tool
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.run import Run
from quarterdeck.kernel.thinking import Prompt
from quarterdeck.teams.prompting import Answer, Example, as_text, conversation, example_turns


class Agent:
    """A model that works on a task with its tools until it has an answer.

    Args:
        returns: The answer's type. Without one, the answer is text.
        description: What a supervisor or another agent is told about this one. By default, the
            first sentence of the instructions.
        examples: Each is (task, answer), or (task, call, result, ..., answer).
        timeout: Seconds for one task. It is tried once more, and then the run is blocked.
    """

    agents: Sequence[Team] = ()
    thinks = True

    def __init__(
        self,
        name: str,
        instructions: str,
        *,
        tools: Sequence[Tool] = (),
        returns: Any = None,
        model: Model | str | None = None,
        settings: ModelSettings | None = None,
        examples: Sequence[Example] = (),
        description: str | None = None,
        timeout: float | None = 300.0,
    ) -> None:
        self.name = check_name(name, "An agent's name", BadTeam)
        if not isinstance(instructions, str):
            raise BadTeam(f"The instructions of '{name}' must be text, not {instructions!r:.80}.")
        if timeout is not None and not timeout > 0:
            raise BadTeam(f"The timeout of '{name}' must be positive or None, not {timeout}.")
        self.instructions = instructions
        self.description = description or one_line(instructions.partition(". ")[0], 200)
        self.tools = tuple(tools)
        self.returns, self.model, self.settings = returns, model, settings
        self.examples, self.timeout = tuple(examples), timeout
        self._held = _by_name(self.tools, name)
        self._answer = Answer(returns, name)
        specs = tuple(tool.spec for tool in self.tools)
        turns = example_turns(examples, name)
        self._prompt = Prompt(instructions, specs, self._answer.spec, turns, False, model, settings)

    async def lead(self, run: Run, input: Any) -> Any:
        messages = [*conversation(run.history, self.name), Message("user", as_text(input))]
        while True:
            reply, answer = await run.think(self._prompt, messages, self._parse)
            if not reply.calls:
                return answer
            messages += [reply, *await run.carry_out(reply.calls, self._held)]

    def _parse(self, reply: Message) -> tuple[Message, Any]:
        return reply, None if reply.calls else self._answer.parse(reply.text)

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, tools=[{', '.join(self._held)}])"


def _by_name(tools: Sequence[Tool], agent: str) -> dict[str, Tool]:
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
