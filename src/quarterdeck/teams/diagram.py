"""Any team as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack, cast

from quarterdeck.core.errors import UsageError
from quarterdeck.core.events import Event
from quarterdeck.kernel.roster import Team, check_team, tools_of
from quarterdeck.teams.outline import Link, Mark, Outline, ToolTrail, Trail, outline_of
from quarterdeck.tools.tool import Tool

_CLASSES = {
    "lead": "fill:#dbeafe,stroke:#1d4ed8,color:#0f172a",
    "worker": "fill:#f1f5f9,stroke:#64748b,color:#0f172a",
    "writer": "fill:#ffedd5,stroke:#c2410c,color:#0f172a",
    "gate": "fill:#fef9c3,stroke:#a16207,color:#0f172a",
    "terminal": "fill:#e2e8f0,stroke:#475569,color:#0f172a",
    "group": "fill:none,stroke:#94a3b8",
    "taken": "stroke:#15803d,stroke-width:4px",
}
_ARROWS = {"always": "-->", "both ways": "<-->"}
# Mermaid reads Markdown, HTML, maths and icons in a label, and "direction TB" anywhere in a line.
_NOT_PLAIN = re.compile(r"(?<=direction)\s|[^\w -]|(?<![^\W_])[_-]|[_-](?![^\W_])|^ ")


class Options(TypedDict, total=False):
    direction: Literal["TD", "LR"]
    subgraphs: Mapping[str, Sequence[str]] | None
    style: bool
    path: Sequence[Event] | None


class Drawn:
    """Gives a team `.mermaid()`, and a diagram in notebooks."""

    _drawing: Options = {}  # noqa: RUF012 (replaced, never changed)

    def mermaid(self, **options: Unpack[Options]) -> str:
        """The team as Mermaid text. The options are those of `quarterdeck.teams.mermaid`."""
        return mermaid(cast(Team, self), **options)

    def _repr_markdown_(self) -> str:
        return f"```mermaid\n{mermaid(cast(Team, self))}\n```"


def mermaid(team: Team, **options: Unpack[Options]) -> str:
    """A team, your own kind included, as Mermaid text that marks its writer and its gates.

    Names are only labels, and come out as typed. By default a supervisor and a built team have the
    groups "Supervisor" and "Workers".

    Args:
        direction: "TD" or "LR".
        subgraphs: A title for each group of boxes. `{}` draws no groups.
        style: Whether to colour the boxes.
        path: One run's events, to mark the way that it went.
    """
    check_team(team)
    chosen: dict[str, Any] = {"direction": "TD", "subgraphs": None, "style": True, "path": None}
    if unknown := options.keys() - chosen.keys():
        raise UsageError(f"There is no option '{min(unknown)}'. Use: {', '.join(chosen)}.")
    chosen |= {**(team._drawing if isinstance(team, Drawn) else {}), **options}
    direction = chosen["direction"]
    style = chosen["style"]
    path = chosen["path"] or ()
    if direction not in ("TD", "LR"):
        raise UsageError(f"direction must be 'TD' or 'LR', not {direction!r:.80}.")
    if not isinstance(style, bool):
        raise UsageError(f"style must be True or False, not {style!r:.80}.")
    if not isinstance(path, Sequence) or not all(isinstance(each, Event) for each in path):
        raise UsageError("path must be a run's events, from `await runtime.events(run_id)`.")
    alone = [Link(Mark.START, team.name), Link(team.name, Mark.END)]
    outline = outline_of(team)
    page = _Flowchart(path)
    if outline is None:
        outline = Outline({team.name: team}, alone, team.name)
    page.team(team, outline, (team.name,), _checked_groups(chosen["subgraphs"], outline))
    lines = [f"flowchart {direction}", *page.boxes, *page.links, *(page.styles() if style else ())]
    return "\n    ".join(lines)


class _Flowchart:
    def __init__(self, events: Sequence[Event]) -> None:
        self.events = events
        self.boxes: list[str] = []
        self.links: list[str] = []
        self.classes: dict[str, list[str]] = {name: [] for name in _CLASSES}
        self.taken_links: list[str] = []
        self.ids: set[str] = set()
        self.depth = 0

    def team(
        self, team: Team, outline: Outline, path: tuple[str, ...],
        groups: Mapping[str, Sequence[str]],
    ) -> None:  # fmt: skip
        trail = Trail(self.events, path, outline)
        top = len(path) == 1
        ids: dict[str | Mark, str] = {}

        def draw(name: str) -> None:
            member = outline.boxes[name]
            seen = name in trail.visited
            inner = None if member is None else outline_of(member)
            if member is not None and inner is not None:
                ids[name] = self.open(name)
                self.team(member, inner, (*path, member.name), {})
                self.close()
                return
            lines = [name, *([member.name] if member and member.name != name else ())]
            lines += [outline.notes[name]] if name in outline.notes else []
            role = "lead" if name == outline.leader else "worker"
            where = path if member is None or member is team else (*path, member.name)
            ids[name] = self.holder(lines, member, role, seen, where)

        ends = {end for link in outline.links for end in (link.source, link.target)}
        if top:
            ids[Mark.START] = self.box(["start"], "([])", "terminal", Mark.START in trail.visited)
        for title, names in groups.items():
            self.open(title)
            for name in names:
                draw(name)
            self.close()
        for name in outline.boxes:
            if name not in ids:
                draw(name)
        for stop in outline.stops:
            ids[stop] = self.box([stop], "([])", "terminal", stop in trail.visited)
        if top and Mark.END in ends:
            ids[Mark.END] = self.box(["end"], "([])", "terminal", Mark.END in trail.visited)
        if tools_of(team) and team not in outline.boxes.values():
            self.holder([f"functions of {team.name}"], team, "worker", False, path)
        for link in outline.links:
            if link.source in ids and link.target in ids:
                arrow = _ARROWS.get(link.kind, "-.->")
                self.link(ids[link.source], arrow, link.label, ids[link.target], trail.took(link))

    def holder(
        self, lines: list[str], team: Team | None, role: str, seen: bool, path: tuple[str, ...]
    ) -> str:
        """A box with the tools that it holds. Each gated tool has a box of its own."""
        tools = tools_of(team) if team is not None else ()
        if reads := [tool.name for tool in tools if not tool.writes and tool.policy is None]:
            more = f" and {len(reads) - 4} more" if len(reads) > 4 else ""
            lines = [*lines, f"reads {', '.join(reads[:4])}{more}"]
        if any(tool.writes for tool in tools):
            lines = [f"{lines[0]} (writer)", *lines[1:]]
            role = "writer"
        holder = self.box(lines, "[]", role, seen)
        trail = ToolTrail(self.events, path)
        for tool in tools:
            if tool.writes or tool.policy is not None:
                rule = "policy or approval" if tool.policy else "needs approval"
                called = tool.name in trail.called
                gate = self.box([tool.name, f"gate · {rule}"], "{{}}", "gate", called)
                self.link(holder, "-->", "", gate, called)
                self.user_stage(tool, gate, trail)
        return holder

    def user_stage(self, tool: Tool, gate: str, trail: ToolTrail) -> None:
        """What the user must have said for a write, and their confirmation if they have not."""
        needs = [f"did the user ask {tool.asked_for}"] if tool.asked_for else []
        needs += [f"did the user give {', '.join(tool.from_user)}"] if tool.from_user else []
        confirming = tool.name in trail.confirming
        if needs:
            reached = tool.name in trail.reached_user
            check = self.box(needs, "{{}}", "gate", reached)
            self.link(gate, "-->", "", check, reached)
            gate = check
        if needs or confirming or tool.confirmation is not None:
            confirm = self.box(["the user confirms"], "{{}}", "gate", confirming)
            self.link(gate, "-.->", "if not" if needs else "", confirm, confirming)

    def box(self, lines: Sequence[str], shape: str, role: str, seen: bool) -> str:
        name = self.new_id(lines[0].removesuffix(" (writer)"))
        half = len(shape) // 2
        self.add(f'{name}{shape[:half]}"{"<br/>".join(map(_label, lines))}"{shape[half:]}')
        self.classes[role].append(name)
        self.classes["taken"] += [name] if seen else []
        return name

    def link(self, source: str, arrow: str, label: str, target: str, taken: bool) -> None:
        if taken:
            self.taken_links.append(str(len(self.links)))
            arrow = "<==>" if arrow == "<-->" else "==>"
        text = f'|"{_label(label)}"|' if label else ""
        self.links.append(f"{source} {arrow}{text} {target}")

    def open(self, title: str) -> str:
        plain = re.fullmatch("[A-Z][a-z]+", title) and title not in self.ids
        name = title if plain else self.new_id(title)
        self.ids.add(name)
        self.add(f'subgraph {name}["{_label(title)}"]')
        self.classes["group"].append(name)
        self.depth += 1
        return name

    def close(self) -> None:
        self.depth -= 1
        self.add("end")

    def add(self, line: str) -> None:
        self.boxes.append("    " * self.depth + line)

    def new_id(self, name: str) -> str:
        """Readable, but never one of Mermaid's words."""
        made = f"n{len(self.ids)}_{re.sub('[^A-Za-z0-9]|direction', '', name)[:24]}"
        self.ids.add(made)
        return made

    def styles(self) -> list[str]:
        lines = []
        for role, names in self.classes.items():
            if names:
                lines += [f"classDef {role} {_CLASSES[role]}", f"class {','.join(names)} {role}"]
        if self.taken_links:
            lines.append(f"linkStyle {','.join(self.taken_links)} {_CLASSES['taken']}")
        return lines


def _label(text: str) -> str:
    def escape(found: re.Match[str]) -> str:
        plain = found[0] in "(),·" or (found[0] > "\u02ff" and found[0].isprintable())
        return found[0] if plain else f"#{ord(found[0])};"

    # Mermaid 11 uses these two pairs in place of & and ; so a word joiner has to part them.
    return _NOT_PLAIN.sub(escape, text.replace("ﬂ°", "ﬂ\u2060°").replace("¶ß", "¶\u2060ß"))


def _checked_groups(given: Any, outline: Outline) -> Mapping[str, Sequence[str]]:
    if given is None:
        return outline.groups
    if not isinstance(given, Mapping):
        raise UsageError(f"subgraphs must map a title to a list of names, not {given!r:.80}.")
    placed: list[str] = []
    for title, names in given.items():
        if not (isinstance(title, str) and title.strip() and isinstance(names, list | tuple)):
            raise UsageError(f"subgraphs must map a title to a list of names, not {given!r:.80}.")
        for name in names:
            if name not in list(outline.boxes):
                valid = ", ".join(outline.boxes)
                raise UsageError(f"subgraphs names {name!r:.80}. The valid names are: {valid}.")
            if name in placed:
                raise UsageError(f"subgraphs has '{name}' twice. Put it in one group.")
            placed.append(name)
    return given
