"""What a comparison's tools can touch, which is known before any trial runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from quarterdeck.compare.harness.entrants import Entrant
from quarterdeck.compare.suite.cases import Case
from quarterdeck.compare.suite.grading import World
from quarterdeck.core.errors import UsageError
from quarterdeck.kernel.roster import tools_of
from quarterdeck.tools.tool import Tool


@dataclass(frozen=True, slots=True)
class Reach:
    """`live_cases` are those with no recorded reads, in which the tools' bodies run.

    The others are names of tools. `confined` writes change only a trial's world.
    """

    live_cases: Sequence[str]
    has_world: bool
    confined: Sequence[str] = ()
    live_reads: Sequence[str] = ()
    real_writes: Sequence[str] = ()

    @classmethod
    def of(cls, world: World, cases: Sequence[Case], entrants: Sequence[Entrant]) -> Reach:
        """A trial refuses any tool that its candidate does not declare, so these are all."""
        live_cases = [case.id for case in cases if case.reads is None]
        has_world = world.create is not dict or world.state is not None
        if not live_cases:
            return cls(live_cases, has_world)
        members = [member for entrant in entrants for member in entrant.members]
        tools = {tool for member in members for tool in tools_of(member)}
        tools.update(tool for entrant in entrants for tool in entrant.tools.values())
        remote = [member for member in members if getattr(member, "is_remote", False)]
        outside = {tool for member in remote for tool in tools_of(member)}
        outside.update(tool for tool in tools if not has_world or _is_another_systems(tool))
        return cls(
            live_cases=live_cases,
            has_world=has_world,
            confined=_names(tool for tool in tools - outside if tool.writes),
            live_reads=_names(tool for tool in outside if not tool.writes),
            real_writes=_names(tool for tool in outside if tool.writes),
        )

    def refuse_real_writes(self) -> None:
        if not self.real_writes:
            return
        why = "the comparison has no World"
        fix = "give the comparison a World that the tools change through ctx.deps"
        if self.has_world:
            why = "a trial's world cannot hold an MCP server or a remote agent"
            fix = "use tools that change ctx.deps in their place"
        raise UsageError(
            f"Nothing was run, because the case {self.live_cases[0]!r} could make real writes with "
            f"{', '.join(self.real_writes)}: {why}. Give each case its `reads`, as `quarterdeck "
            f"case` does, so that writes are only recorded. Or {fix}. If real writes do no harm, "
            "pass real_writes=True to the Comparison, or --real-writes."
        )


def _is_another_systems(tool: Tool) -> bool:
    """The body of an MCP server's tool, or of a remote agent's, is an integration's."""
    return str(getattr(tool.fn, "__module__", "")).startswith("quarterdeck.integrations.")


def _names(tools: Iterable[Tool]) -> list[str]:
    return sorted({tool.name for tool in tools})
