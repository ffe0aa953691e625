"""A team as boxes and links, and the path that a run took through them, for its diagram."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from quarterdeck.core.events import Event
from quarterdeck.journal import kinds
from quarterdeck.kernel.roster import Team, members

_FROM_OUTSIDE = (kinds.DECISION.name, kinds.ENDORSEMENT.name, kinds.CANCEL.name)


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


class Trail:
    """`path` runs from the top team down to this one."""

    def __init__(self, events: Sequence[Event], path: tuple[str, ...], outline: Outline) -> None:
        self.visited: set[str | Mark] = set()
        self._done: set[str | Mark] = set()
        self._failed: set[str | Mark] = set()
        self._moves: set[tuple[str | Mark, str | Mark]] = set()
        self._answered: set[str] = set()
        sources: dict[str, str | Mark] = {choice_step(name): name for name in outline.boxes}
        sources[choice_step("")] = Mark.START
        teams = [team.name for team in outline.boxes.values() if team is not None]
        boxes = {t.name: n for n, t in outline.boxes.items() if t and teams.count(t.name) == 1}
        last = ""
        stopped = False
        for event in events:
            if event.path[: len(path)] != path or event.kind in _FROM_OUTSIDE:
                continue
            self._done.add(Mark.START)
            if event.path != path:
                continue
            if (step := kinds.STEP.of(event)) and step["name"] in sources:
                chosen = (Mark.END if to == "END" else to for to in step.get("result", ()))
                self._moves |= {(sources[step["name"]], to) for to in chosen}
            elif step:
                (self._failed if "error" in step else self._done).add(step["name"])
            elif handoff := kinds.HANDOFF.of(event):
                self._moves.add((handoff["from"], handoff["to"]))
            elif (task := kinds.DELEGATION.of(event)) and task["worker"] in boxes:
                self.visited.add(last := boxes[task["worker"]])
            elif (report := kinds.REPORT.of(event)) and "error" not in report:
                self._answered.add(last)
                stopped = False
            elif (ending := kinds.ENDING.of(event)) and ending["status"] == "completed":
                self._answered.add(last)
                stopped = ending["reason"] in outline.stops
        if Mark.START in self._done and outline.leader is not None:
            self.visited.add(outline.leader)
        self.visited |= self._done | self._failed
        self._leader = outline.leader
        self._ended = bool(self._answered) and not stopped
        self.visited |= {link.target for link in outline.links if self.took(link)}

    def took(self, link: Link) -> bool:
        if link.kind == "choice":
            return (link.source, link.target) in self._moves
        if link.kind == "recovery":
            return link.source in self._failed
        if link.kind == "answer":
            return link.source in self._answered
        if link.kind == "both ways":
            return link.target in self.visited
        return self._ended if link.source == self._leader else link.source in self._done


class ToolTrail:
    """How far the calls of one agent went: the tools that it called, and the user's part."""

    def __init__(self, events: Sequence[Event], path: tuple[str, ...]) -> None:
        own = [event for event in events if event.path == path]
        self.called = {request["tool"] for _, request in kinds.TOOL_REQUEST.among(own)}
        self.confirming = {
            item["tool"] for _, item in kinds.PENDING.among(own) if item["kind"] == "confirmation"
        }
        judged = {asked["tool"] for _, asked in kinds.ASKED.among(own)}
        allowed = {v["tool"] for _, v in kinds.VERDICT.among(own) if v["action"] != "deny"}
        self.reached_user = judged | allowed | self.confirming
