"""The path that a run took through one team, read from its events."""

from __future__ import annotations

from collections.abc import Sequence

from quarterdeck.core.events import Event
from quarterdeck.teams.diagram.outline import Link, Mark, Outline, choice_step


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
        last, stopped = "", False
        for event in events:
            if event.path[: len(path)] != path or event.kind in ("decision", "cancel"):
                continue
            data, here = event.data, event.path == path
            self._done.add(Mark.START)
            if here and event.kind == "step" and data["name"] in sources:
                chosen = (Mark.END if to == "END" else to for to in data.get("result", ()))
                self._moves |= {(sources[data["name"]], to) for to in chosen}
            elif here and event.kind == "step":
                (self._failed if "error" in data else self._done).add(data["name"])
            elif here and event.kind == "handoff":
                self._moves.add((data["from"], data["to"]))
            elif here and event.kind == "delegation" and data["worker"] in boxes:
                self.visited.add(last := boxes[data["worker"]])
            elif here and _ends_well(event):
                self._answered.add(last)
                stopped = data.get("reason") in outline.stops
        if Mark.START in self._done and outline.leader is not None:
            self.visited.add(outline.leader)
        self.visited |= self._done | self._failed
        self._leader, self._ended = outline.leader, bool(self._answered) and not stopped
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


def _ends_well(event: Event) -> bool:
    if event.kind == "report":
        return "error" not in event.data
    return event.kind == "ending" and event.data["status"] == "completed"
