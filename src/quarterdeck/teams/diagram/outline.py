"""A team as boxes and links, for its diagram."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from quarterdeck.kernel.roster import Team, members


class Mark(Enum):
    START = "start"
    END = "end"


@dataclass(frozen=True, slots=True)
class Link:
    """`kind` says when it is followed: always, by a choice, after a failure, or with the answer."""

    source: str | Mark
    target: str | Mark
    label: str = ""
    kind: Literal["always", "choice", "recovery", "answer", "both ways"] = "always"


@dataclass(frozen=True, slots=True)
class Outline:
    """`boxes` has the member in each box, or None for a function. `groups` are the subgraphs."""

    boxes: Mapping[str, Team | None]
    links: Sequence[Link]
    leader: str | None = None
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    stops: Sequence[str] = ()
    notes: Mapping[str, str] = field(default_factory=dict)


def hub_and_spokes(hub: str, workers: Mapping[str, Team | None], finish: str = "") -> Outline:
    links = [Link(Mark.START, hub), *(Link(hub, name, kind="both ways") for name in workers)]
    groups = {"Supervisor": [hub], "Workers": list(workers)}
    return Outline({hub: None, **workers}, [*links, Link(hub, Mark.END, finish)], hub, groups)


def outline_of(team: Team) -> Outline | None:
    """How a team's members connect, or None for one that works alone."""
    if hasattr(team, "_diagram_outline"):
        drawn: Outline = team._diagram_outline()
        return drawn
    workers = {member.name: member for member in members(team)}
    hub = f"{team.name} (lead)" if team.name in workers else team.name
    return hub_and_spokes(hub, workers) if workers else None


def choice_step(source: str) -> str:
    """The journal's name for the step in which a node's edge function chooses."""
    return f"{source} →".strip()
