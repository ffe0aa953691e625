"""What a team is made of: its members and its writer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Protocol

from pydantic import TypeAdapter

from quarterdeck.core.errors import BadTeam
from quarterdeck.core.text import check_name
from quarterdeck.tools.allowances import Allowance, check_terms
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, decode
from quarterdeck.values.schema import adapter_for


class Team(Protocol):
    """Anything that can lead a run: an agent, one of the topologies, or your own.

    `agents` are its direct members. These attributes are optional: `returns` (the output's type),
    `timeout` (seconds for one task), `tools` (those it calls itself), `many_writers`, `thinks`
    (it calls `model`, or else the runtime's, which is then checked before a run starts), and
    `shape` (a mapping of names to text: anything else that must not change under a paused run).
    `shape_may_grow` names those of its entries that may be new, or whose list may get longer.

    `description` is what a supervisor is told about the team. A team that `is_remote` sends its
    task to another system, so it is given no local results unless they are shared by name.
    """

    @property
    def name(self) -> str: ...

    @property
    def agents(self) -> Sequence[Any]: ...

    async def lead(self, run: Any, input: Any) -> Any:
        """Work on the input through `run`, a `qd.Run`, and return the output."""


def members(team: Team) -> list[Team]:
    return [member for member in team.agents if member is not team]


def walk(team: Team) -> Iterator[Team]:
    """The team and everyone in it, at any depth."""
    yield team
    for member in members(team):
        yield from walk(member)


def tools_of(team: Team) -> Sequence[Tool]:
    return getattr(team, "tools", ())


def reaches_outside(team: Team) -> bool:
    """Whether a task for this team may be sent to another system."""
    return any(getattr(each, "is_remote", False) for each in walk(team))


def writers(team: Team) -> tuple[str, ...]:
    """The names of all who hold a write tool."""
    found = (each.name for each in walk(team) if any(tool.writes for tool in tools_of(each)))
    return tuple(dict.fromkeys(found))


def check_team(team: Any, _above: tuple[object, ...] = ()) -> None:
    """Refuse a team that is malformed, or in which two agents may write."""
    if isinstance(team, type):
        raise BadTeam(f"{team.__name__} is a class. Give an instance: {team.__name__}(...).")
    missing = [name for name in ("name", "agents", "lead") if not hasattr(team, name)]
    if missing:
        raise BadTeam(
            f"{team!r:.80} is not an agent or a team: it has no {', '.join(missing)}. "
            "A team has a name, agents, and `async def lead(run, input)`."
        )
    check_name(team.name, "An agent's or team's name", BadTeam)
    if not hasattr(team.agents, "__iter__"):
        raise BadTeam(f"The agents of '{team.name}' must be a list, not {team.agents!r:.80}.")
    if any(team is outer for outer in _above):
        raise BadTeam(f"The team '{team.name}' is a member of itself. Take it out.")
    named: dict[str, Team] = {}
    for member in members(team):
        check_team(member, (*_above, team))
        if named.setdefault(member.name, member) is not member:
            raise BadTeam(
                f"The team '{team.name}' has two members named '{member.name}'. "
                "Give each its own name=."
            )
    holders = list({id(holder): holder for holder in _holders(team)}.values())
    if len(holders) > 1 and not getattr(team, "many_writers", False):
        raise two_writers(*holders[:2])
    allowances: dict[str, Allowance] = {}
    for tool in (tool for each in walk(team) for tool in tools_of(each)):
        for bound in tool.allowances:
            check_terms(bound.allowance, allowances)


def two_writers(first: Team, second: Team) -> BadTeam:
    held = (tool for team in (first, second) for each in walk(team) for tool in tools_of(each))
    names = ", ".join(dict.fromkeys(tool.name for tool in held if tool.writes))
    return BadTeam(
        f"Agents '{first.name}' and '{second.name}' both hold write tools ({names}). "
        "Give them to one agent, or pass many_writers=True."
    )


class OneWriter:
    """Code may delegate to someone its team does not list, but not to a second writer."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._writer: Team | None = None
        self.unlisted: list[Team] = []  # those that were delegated to all the same

    def admit(self, worker: Team) -> None:
        check_team(worker)
        known = list(walk(self._team))
        if worker not in known and worker not in self.unlisted:
            self.unlisted.append(worker)
        if worker in known or not writers(worker) or getattr(self._team, "many_writers", False):
            return
        listed = (each for each in known if any(tool.writes for tool in tools_of(each)))
        self._writer = self._writer or next(listed, worker)
        if self._writer is not worker:
            raise two_writers(self._writer, worker)


def _holders(team: Team) -> Iterator[Team]:
    if any(tool.writes for tool in tools_of(team)):
        yield team
    for member in members(team):
        if not getattr(member, "many_writers", False):
            yield from _holders(member)
        elif writers(member):
            yield member  # it has answered for its own members


def form_of_input(team: object, input: Any) -> Json:
    """What a team with a typed input, such as a graph, needs to have its models back."""
    state = getattr(team, "state", None)
    return state.form_of(input) if state and hasattr(state, "form_of") else None


def restored_input(team: object, data: Json, form: Json) -> Any:
    state = getattr(team, "state", None)
    return decode(data) if form is None or state is None else state.restored(decode(data), form)


def returns_adapter(team: object) -> TypeAdapter[Any] | None:
    kind = getattr(team, "returns", None)
    if kind is None:
        return None
    try:
        return _adapter(kind)
    except TypeError:
        return _adapter.__wrapped__(kind)


@lru_cache(maxsize=512)
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return adapter_for(kind, f"The return type {getattr(kind, '__name__', kind)}")
