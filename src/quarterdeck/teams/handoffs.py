"""Agents that pass one conversation among themselves. One is in charge at a time."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Annotated, Any

from quarterdeck.core.errors import BadTeam, StepFailed
from quarterdeck.core.options import CountOrZero, Flag, checks_options
from quarterdeck.core.replies import parse_arguments
from quarterdeck.core.text import labelled, shortened
from quarterdeck.kernel.homes import naming_of
from quarterdeck.kernel.roster import Team, check_team, reaches_outside, tools_of
from quarterdeck.kernel.run import Run
from quarterdeck.teams.agent import ASK_USER, HAND_OFF, Agent, AgentLoop, Stint
from quarterdeck.teams.diagram import Drawn
from quarterdeck.teams.inputs import ModelTask, introduction, takes_fields
from quarterdeck.teams.members import Members, StandIn, as_output, cycle_in, packed, unpacked
from quarterdeck.teams.outline import Link, Mark, Outline
from quarterdeck.teams.prompting import as_text
from quarterdeck.teams.routing import MAX_TASK

_Edges = Annotated[Mapping[str, Any], "a dict from an agent's name to a list of names"]

_Note = tuple[str, str, str]
"""Its author, its topic ("notes" or a tool's name), and its text as labelled data."""


class Handoffs(Drawn):
    """A team in which one agent at a time is in charge, and answers the user or hands off.

    The first agent starts.

    The user's request, their answers to questions, the pinned constraints and every attempt to
    write go with each transfer, whatever the models say. A member that is itself a team can take
    over and finish, but not hand off.

    Each part of a transfer is labelled as data, with its source. Tool calls beside a handoff get
    their results before the next agent starts. Of two handoffs in one reply, the first stands. One
    along no edge gets one request to repair it, and then the run fails. An agent that no edge
    reaches is refused.

    Args:
        edges: For each agent, those it may hand off to. By default, anyone to anyone.
        max_handoffs: The most transfers for one user message.
        pinned: Constraints that whoever is in charge is given.
        share: What else goes with a transfer: the agents' "notes", all their tools' "results",
            or the results of the tools that it names. By default both, but only the notes for a
            member that is or has a remote agent, which is not told of writes unless they are named.
        returns: The type of the final answer, whoever gives it.
    """

    _validates_output = True

    @checks_options(BadTeam)
    def __init__(
        self,
        agents: Members,
        *,
        name: str | None = None,
        edges: _Edges | None = None,
        max_handoffs: CountOrZero = 8,
        pinned: Sequence[str] | str = (),
        share: Collection[str] | None = None,
        returns: Any = None,
        description: str = "",
        many_writers: Flag = False,
    ) -> None:
        self.naming = naming_of(name, "handoffs")
        name = "handoffs" if name is None else name
        self.name = name
        self.agents = tuple(agents)
        self.description = description
        self.returns = returns
        self.many_writers = many_writers
        self.max_handoffs = max_handoffs
        check_team(self)
        self._members = {agent.name: agent for agent in agents}
        if len(self._members) < len(agents):
            raise BadTeam(f"'{name}' lists an agent twice. List each once.")
        self.edges = _checked_edges(edges, self._members)
        self.shape = {f"edges from '{a}'": ", ".join(sorted(to)) for a, to in self.edges.items()}
        self.shape_may_grow = tuple(self.shape)
        self.shape["first agent"] = agents[0].name
        tools = {tool.name: tool for agent in agents for tool in tools_of(agent)}
        named = (share,) if isinstance(share, str) else share
        self.share = ("notes", "results") if named is None else tuple(named)
        if not set(self.share) <= {"notes", "results", *tools}:
            valid = ", ".join(["notes", "results", *tools])
            raise BadTeam(f"share is a list of some of: {valid}. It was {share!r:.80}.")
        writes = [name for name, tool in tools.items() if tool.writes]
        inside = _topics([*self.share, *writes], tools)
        outside = _topics(["notes"] if share is None else self.share, tools)
        self._travels = {each.name: outside if reaches_outside(each) else inside for each in agents}
        self.pinned = (pinned,) if isinstance(pinned, str) else tuple(pinned)
        self._always = "".join(f"Always: {rule}\n" for rule in self.pinned)
        self._loops = {
            agent.name: AgentLoop(agent, self.edges[agent.name], self._rules(agent.name), returns)
            for agent in agents
            if isinstance(agent, Agent)
        }

    async def lead(self, run: Run, input: Any) -> Any:
        owner = run.history[-1].owner if run.history else ""
        reason = "still in charge"
        if not self._stays_in_charge(owner, input):
            owner = self.agents[0].name
            reason = "first in charge"
            run.hand_over(owner, reason)
        route: list[str] = [owner]
        notes: list[_Note] = []
        while (loop := self._loops.get(owner)) is not None:
            work = partial(_stint, self, loop, owner, self._brief(input, notes, route))
            member = StandIn(owner, work, getattr(self._members[owner], "timeout", None))
            # The notes are in the journal already, so the recorded task is only the request.
            outcome = await run.delegate(member, input, reason=reason, with_history=True)
            if "answer" in outcome:
                return unpacked(self, "answer", {"form": None, **outcome})
            owner = outcome["to"]
            reason = outcome["reason"]
            notes += outcome["notes"]
            route.append(owner)
            if len(route) - 1 > self.max_handoffs:
                raise StepFailed(self._capped(route), status="budget_exhausted")
            run.hand_over(owner, reason)
        last = self._members[owner]
        if takes_fields(last):
            task = input if len(route) == 1 else ModelTask(reason)
        else:
            task = self._brief(input, notes, route)
            task = f"{self._always}{as_text(task)}" if self._always else task
        output = await run.delegate(last, task, reason=reason, with_history=True)
        return as_output(self, output, last)

    def _stays_in_charge(self, owner: str, input: Any) -> bool:
        """A team that was handed its fields cannot start again from the customer's next text."""
        if owner not in self._members:
            return False
        was_handed_fields = takes_fields(self._members[owner]) and owner != self.agents[0].name
        return not was_handed_fields or isinstance(input, Mapping)

    def _diagram_outline(self) -> Outline:
        links = [Link(Mark.START, self.agents[0].name)]
        for agent, targets in self.edges.items():
            links += [Link(agent, target, kind="choice") for target in targets]
        links += [Link(agent, Mark.END, kind="answer") for agent in self._members]
        return Outline(self._members, links, leader=self.agents[0].name)

    def _rules(self, agent: str) -> str:
        others = (self._members[name] for name in self.edges[agent])
        roster = "".join(f"- {introduction(each, 'reason')}\n" for each in others)
        return f"{self._always}{roster and 'You can hand off to:'}\n{roster}".strip()

    def _brief(self, input: Any, notes: Sequence[_Note], route: Sequence[str]) -> Any:
        """The task of the agent at the end of the route. It always sees its own earlier work."""
        if len(route) == 1:
            return input
        agent = route[-1]
        lines = [text for by, topic, text in notes if by == agent or topic in self._travels[agent]]
        if cycle := cycle_in(route):
            lines.append(f"This has come back to you ({cycle}). Finish it if you can.")
        return "\n".join([labelled("user", as_text(input)), *lines])

    def _capped(self, route: Sequence[str]) -> str:
        cycle = cycle_in(route)
        how = f"in the cycle {cycle}" if cycle else f"on the route {' → '.join(route)}"
        return (
            f"Stopped at max_handoffs={self.max_handoffs}, {how}. "
            "Resume with a higher max_handoffs to go on."
        )

    def __repr__(self) -> str:
        return f"Handoffs({self.name!r}, agents=[{', '.join(self._members)}])"


def _topics(share: Collection[str], tools: Collection[str]) -> set[str]:
    """The topics of the notes that go with a transfer."""
    return {ASK_USER, *share, *(tools if "results" in share else ())}


async def _stint(team: Team, loop: AgentLoop, agent: str, task: Any, run: Run) -> dict[str, Any]:
    stint = await loop.work(run, task)
    if stint.transfer is None:
        return packed(team, "answer", stint.answer)
    args = parse_arguments(stint.transfer.arguments)
    to = args.pop("agent")
    reason = args.pop("reason")
    said = "\n".join(turn.text for turn in stint.turns if turn.role == "assistant" and turn.text)
    note = "\n".join(filter(None, [said, reason, as_text(args) if args else ""]))
    if re.match(r"\W*[\w-]+\s*\(", note):  # only a real result may start as a call does
        note = f"Says: {note}"
    notes = [*_results(stint, agent), (agent, "notes", labelled(agent, note))]
    return {"to": to, "reason": reason, "notes": notes}


def _results(stint: Stint, agent: str) -> Iterator[_Note]:
    calls = {made.id: made for turn in stint.turns for made in turn.calls}
    for turn in stint.turns:
        if turn.role == "tool" and turn.name != HAND_OFF:
            text = shortened(turn.text, MAX_TASK)
            called = f"{turn.name}({calls[turn.call_id].arguments})"
            yield agent, turn.name, labelled(agent, f"{called}: {text}")


def _checked_edges(
    edges: Mapping[str, Sequence[str] | str] | None, members: Mapping[str, Team]
) -> dict[str, tuple[str, ...]]:
    agents = [name for name, member in members.items() if isinstance(member, Agent)]
    if edges is None:
        edges = {agent: [name for name in members if name != agent] for agent in agents}
    found: dict[str, tuple[str, ...]] = dict.fromkeys(members, ())
    for source, given in edges.items():
        targets = tuple(given) if isinstance(given, list | tuple | set) else (given,)
        for name in (source, *targets):
            if not isinstance(name, str) or name not in members:
                raise BadTeam(f"edges names {name!r:.80}. The agents are: {', '.join(members)}.")
        if source in targets:
            raise BadTeam(f"'{source}' has an edge to itself. Remove it.")
        if targets and source not in agents:
            raise BadTeam(f"'{source}' is a team, and only an Agent hands off. Remove its edges.")
        found[source] = tuple(sorted(targets) if isinstance(given, set) else dict.fromkeys(targets))
    reached = [next(iter(members))]
    for name in reached:
        reached += [target for target in found[name] if target not in reached]
    if lost := [name for name in members if name not in reached]:
        raise BadTeam(
            f"No handoff leads from '{reached[0]}' to {', '.join(map(repr, lost))}. "
            "Add an edge, or leave that agent out."
        )
    return found
