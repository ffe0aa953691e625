"""One specialist: a model, its instructions, and the tools that it holds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from quarterdeck.core.errors import BadTeam
from quarterdeck.core.model import Model, ModelSettings, check_model
from quarterdeck.core.options import (
    Count,
    Duration,
    Flag,
    checks_options,
    in_seconds,
)
from quarterdeck.core.text import check_name, one_line
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.run import Run
from quarterdeck.teams.agent_loop import AgentLoop
from quarterdeck.teams.diagram.diagram import Drawn
from quarterdeck.teams.history import History
from quarterdeck.teams.instructions import SHAPE, Instructions, check_instructions, docstring_of
from quarterdeck.teams.prompting import Example
from quarterdeck.tools.tool import Tool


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
            running. Its task then fails as `blocked`.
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
        max_repeats: Count | None = None,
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
