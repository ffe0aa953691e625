"""The candidates as they will run, and the check that they differ in topology alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from quarterdeck.compare.harness.comparison import Candidate, Comparison
from quarterdeck.compare.harness.hashing import digest, hold_the_same
from quarterdeck.compare.harness.runner import Runner
from quarterdeck.core.errors import UsageError
from quarterdeck.core.limits import Limits, limits_over
from quarterdeck.core.model import Model, ModelSettings, settings_over
from quarterdeck.core.text import check_name
from quarterdeck.kernel.roster import Team, check_team, tools_of, walk
from quarterdeck.teams.agent import Agent
from quarterdeck.teams.graph.graph import Graph
from quarterdeck.teams.prompting import includes, joined
from quarterdeck.tools.tool import Tool

BASELINE = "single"

_WHAT_A_TOOL_DOES = ("spec", "writes", "body", "timeout")
_FROM_ITS_SIGNATURE = ("validate", "returns", "parameters")
# Every other field is a rule of the gate, so that a new option of a tool cannot be overlooked.
_RULES = tuple(
    each.name for each in fields(Tool) if each.name not in _WHAT_A_TOOL_DOES + _FROM_ITS_SIGNATURE
)

Conditions = dict[str, dict[str, str]]
"""For each factor, the things that it is made of, and a value or hash for each."""


@dataclass(frozen=True, slots=True)
class Entrant:
    """`members` is everyone in the team, or for a runner the specialists that it is given."""

    name: str
    subject: Team | Runner
    members: Sequence[Any]
    tools: Mapping[str, Tool]
    model: Model | str | None
    settings: ModelSettings
    limits: Limits
    retries: int

    @property
    def is_runner(self) -> bool:
        return not hasattr(self.subject, "lead")

    @property
    def shape(self) -> str:
        if isinstance(self.subject, Agent):
            return "single"
        return "runner" if self.is_runner else type(self.subject).__name__.lower()

    @property
    def agents(self) -> list[Agent]:
        return [member for member in self.members if isinstance(member, Agent)]

    @property
    def models(self) -> list[Model | str]:
        chosen = [getattr(member, "model", None) or self.model for member in self._thinkers()]
        if any(tool.writes for tool in self.tools.values()):
            chosen.append(self.model)  # which judges what was asked and claimed
        return [model for model in chosen or [self.model] if model is not None]

    def conditions(self) -> Conditions:
        own = [getattr(member, "settings", None) for member in self._thinkers()] or [None]
        settings = [settings_over(each, self.settings) for each in own]
        tools = [tool for member in self.members for tool in tools_of(member)]
        tools = tools or list(self.tools.values())
        limits = {name: str(value) for name, value in self.limits}
        timeouts = [agent.timeout for agent in self.agents if agent.tools]
        if timeouts:
            limits["the agents' timeout"] = _joined(timeouts)
        return {
            "model": {"the model": _joined(map(model_name, self.models))},
            "settings": {
                "temperature": _joined(each.temperature for each in settings),
                "max_output_tokens": _joined(each.max_output_tokens for each in settings),
                "the hash of options": _joined(digest(each.options) for each in settings),
            },
            "tools": _by_tool(tools, "the tool", _WHAT_A_TOOL_DOES),
            "policy": _by_tool(tools, "the policy of", _RULES),
            "limits": limits,
            "retries": {"retries": str(self.retries)},
        }

    def prompts(self) -> dict[str, str]:
        return {
            agent.name: digest(agent.instructions, agent.examples, agent.returns, agent.ask_user)
            for agent in self.agents
        }

    def _thinkers(self) -> list[Any]:
        return [member for member in self.members if getattr(member, "thinks", False)]


def model_name(model: Model | str) -> str:
    return model if isinstance(model, str) else model.name


def entrants_of(comparison: Comparison) -> list[Entrant]:
    """Simplest first. Raises `UsageError` if the trial would not be fair."""
    given = {
        check_name(name, "A candidate's name"): each
        if isinstance(each, Candidate)
        else Candidate(each)
        for name, each in comparison.candidates.items()
    }
    teams: list[Any] = [each.team for each in given.values() if not _is_runner(each.team)]
    for team in teams:
        check_team(team)
        if isinstance(team, Graph) and team.output is None:
            raise UsageError(
                f"The graph '{team.name}' returns its whole state, so all that it looked up would "
                "be graded as its answer. Name the answer's field with output=."
            )
    several = [team for team in teams if not isinstance(team, Agent)]
    everyone = [member for team in (several or teams)[:1] for member in walk(team)]
    agents = [*dict.fromkeys(member for member in everyone if isinstance(member, Agent))]
    specialists = [agent for agent in agents if agent.tools] or agents
    shared = _tools(everyone)
    if len(several) == len(teams):
        if BASELINE in given or not specialists:
            raise UsageError(
                "A comparison needs a single agent as its baseline, and one cannot be made from "
                f"these candidates. Add a qd.Agent that holds the tools, named '{BASELINE}'."
            )
        given = {BASELINE: Candidate(_baseline(specialists, shared, several)), **given}
    entrants = []
    for name, each in given.items():
        subject: Any = each.team
        members = specialists if _is_runner(subject) else list(walk(subject))
        limits = limits_over(each.limits, comparison.limits)
        entrants.append(
            Entrant(
                name,
                subject,
                members,
                shared if _is_runner(subject) else _tools(members),
                each.model or comparison.model,
                settings_over(each.settings, comparison.settings),
                limits_over(Limits(cost_guard=None), limits),
                comparison.retries if each.retries is None else each.retries,
            )
        )
    entrants.sort(key=lambda entrant: entrant.shape != "single")
    _refuse_unfair(entrants, comparison)
    return entrants


def _is_runner(subject: object) -> bool:
    return isinstance(subject, Runner) and not hasattr(subject, "lead")


def _tools(members: Iterable[Any]) -> dict[str, Tool]:
    return {tool.name: tool for member in members for tool in tools_of(member)}


def _baseline(
    specialists: Sequence[Agent], tools: Mapping[str, Tool], teams: Sequence[Team]
) -> Agent:
    first = specialists[0]
    duties = [agent.instructions for agent in specialists]
    return Agent(
        BASELINE,
        joined(["You do all of these jobs yourself, and then answer the user.", *duties]),
        tools=list(tools.values()),
        returns=_answer_type(teams[0]),
        model=first.model,
        settings=first.settings,
        # A typed specialist's examples end in an answer that is not meant for the user.
        examples=[each for agent in specialists if not agent.returns for each in agent.examples],
        timeout=first.timeout,
        ask_user=any(agent.ask_user for agent in specialists),
        max_repeats=min(filter(None, (agent.max_repeats for agent in specialists)), default=None),
    )


def _answer_type(team: object) -> Any:
    returns = getattr(team, "returns", None)
    return None if returns in (str, str | None) else returns


def _joined(values: Iterable[object]) -> str:
    return " and ".join(sorted(set(map(str, values)))) or "none"


def _by_tool(tools: Sequence[Tool], what: str, parts: Sequence[str]) -> dict[str, str]:
    hashes: dict[str, list[str]] = {}
    for tool in dict.fromkeys(tools):
        values = [getattr(tool, part) for part in parts]
        hashes.setdefault(tool.name, []).append(digest(values))
    return {f"{what} '{name}'": _joined(found) for name, found in hashes.items()}


def _refuse_unfair(entrants: Sequence[Entrant], comparison: Comparison) -> None:
    found = [
        *_differing_conditions(entrants),
        *_differing_data(entrants),
        *_differing_prompts(entrants),
    ]
    found = [(factor, why) for factor, why in found if factor not in comparison.treatment]
    if found:
        lines = list(dict.fromkeys(f"  {factor}: {why}" for factor, why in found))[:12]
        factors = list(dict.fromkeys(factor for factor, _ in found))
        raise UsageError(
            "The candidates differ in more than topology:\n" + "\n".join(lines) + "\nMake these "
            f"the same, or declare them as what is being tested, with treatment={factors}."
        )


def _differing_conditions(entrants: Sequence[Entrant]) -> Iterator[tuple[str, str]]:
    first = entrants[0]
    base = entrants[0].conditions()
    for other in entrants[1:]:
        for factor, theirs in other.conditions().items():
            for part in base[factor] | theirs:
                a = base[factor].get(part)
                b = theirs.get(part)
                if a == b or (factor != "tools" and None in (a, b)):
                    continue
                if None in (a, b):
                    has, lacks = (first, other) if b is None else (other, first)
                    yield factor, f"'{has.name}' has {part}, and '{lacks.name}' does not"
                elif factor in ("tools", "policy"):
                    yield factor, f"{part} is not the same for '{first.name}' and '{other.name}'"
                else:
                    yield factor, f"{part} is {a} for '{first.name}', and {b} for '{other.name}'"


def _differing_data(entrants: Sequence[Entrant]) -> Iterator[tuple[str, str]]:
    """Two tools can be the same code over different corpora, which no hash of source shows."""
    first = entrants[0]
    for other in entrants[1:]:
        names = f"'{first.name}' and '{other.name}'"
        for name in sorted(first.tools.keys() & other.tools.keys()):
            a = first.tools[name]
            b = other.tools[name]
            if not hold_the_same(a.body.fn, b.body.fn):
                yield "tools", f"the tool '{name}' holds different data for {names}"
            if a.policy and b.policy and not hold_the_same(a.policy.fn, b.policy.fn):
                yield "policy", f"the policy of '{name}' holds different data for {names}"


def _differing_prompts(entrants: Sequence[Entrant]) -> Iterator[tuple[str, str]]:
    teams = [each for each in entrants if each.shape not in ("single", "runner")]
    singles = [each for each in entrants if each.shape == "single"]
    for number, one in enumerate(teams):
        mine = one.prompts()
        for other in teams[number + 1 :]:
            theirs = other.prompts()
            holders = {agent.name for agent in (*one.agents, *other.agents) if agent.tools}
            for name in mine | theirs:
                if name in mine and name in theirs and mine[name] != theirs[name]:
                    yield "prompts", f"'{name}' is not the same in '{one.name}' and '{other.name}'"
                elif name in holders and (name in mine) != (name in theirs):
                    yield "prompts", f"only one of '{one.name}' and '{other.name}' has '{name}'"
        for single in singles:
            told = single.agents[0].instructions
            for agent in one.agents:
                if agent.tools and not includes(told, agent.instructions):
                    yield "prompts", f"'{single.name}' lacks the instructions of '{agent.name}'"
    for other in singles[1:]:
        if [*other.prompts().values()] != [*singles[0].prompts().values()]:
            yield "prompts", f"'{singles[0].name}' and '{other.name}' are told different things"
