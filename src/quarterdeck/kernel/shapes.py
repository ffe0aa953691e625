"""The shape of a team that a journal depends on, and which changes to it a run can outlast.

This refuses early, and names the change. Replay then checks each recorded step itself.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from quarterdeck.core.errors import TeamChanged
from quarterdeck.journal.turns import Turn
from quarterdeck.kernel.roster import Team, members, returns_adapter, tools_of
from quarterdeck.values.codec import Json, fingerprint
from quarterdeck.values.schema import json_schema


@dataclass(slots=True)
class Shape:
    """`digests` has each part that replay depends on, by name. Prompts are not among them.

    `members` are those that are agents, teams or tools. `schemas` has the tools' arguments, by
    digest. The lists of the `growing` may get longer.
    """

    digests: dict[str, str] = field(default_factory=dict)
    members: list[str] = field(default_factory=list)
    schemas: dict[str, Json] = field(default_factory=dict)
    growing: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, team: Team) -> Shape:
        shape = cls()
        shape._add(team, "")
        return shape

    def _add(self, team: Team, prefix: str) -> None:
        where = f"{prefix}'{team.name}'"
        self.digests[where] = ""
        self.members.append(where)
        if adapter := returns_adapter(team):
            self.digests[f"{where} return type"] = _digest(_without_prose(json_schema(adapter)))
        for tool in tools_of(team):
            part = f"{where} {'write' if tool.writes else 'read'} tool '{tool.name}'"
            schema = _without_prose(tool.spec.parameters)
            self.digests[part] = _digest(schema)
            self.schemas[self.digests[part]] = schema
            self.members.append(part)
        for name, value in getattr(team, "shape", {}).items():
            self.digests[f"{where} {name}"] = str(value)
        self.growing.update(f"{where} {name}" for name in getattr(team, "shape_may_grow", ()))
        for member in members(team):
            self._add(member, f"{where} > ")


def shape_of(team: Team) -> dict[str, str]:
    return Shape.of(team).digests


def breaking_changes(turn: Turn, new: Shape) -> list[str]:
    """The changes since this message under which its recorded steps could mean something else."""
    if (old := turn.message["shape"]) == new.digests:
        return []
    added = [part for part in new.members if part not in old]
    # Even an unused part stays: in a rolling deploy, an old worker must not take a new run.
    gone = [part for part in old if part not in new.digests]
    fresh = [
        part
        for part in new.digests
        if part not in old and part not in new.growing and not _under(part, added)
    ]

    def has_grown(part: str) -> bool:
        if part in new.growing:
            return _items(old[part]) <= _items(new.digests[part])
        before, after = turn.schemas.get(old[part]), new.schemas.get(new.digests[part])
        return bool(part in new.members and before and after and _only_gains(before, after))

    changed = [
        part
        for part, digest in old.items()
        if new.digests.get(part, digest) != digest and not has_grown(part)
    ]
    kinds = ((gone, "is gone"), (fresh, "is new"), (changed, "changed"))
    return [f"{part} {what}" for found, what in kinds for part in found]


def check_shape(run_id: str, turn: Turn, shape: Shape) -> None:
    if changes := breaking_changes(turn, shape):
        raise TeamChanged(
            f"The team has changed since run '{run_id}' started: {'; '.join(changes[:8])}. "
            "Nothing was run. Resume it with the code that started it, or cancel it."
        )


def _under(part: str, outer: Iterable[str]) -> bool:
    return any(part == each or part.startswith(f"{each} ") for each in outer)


def _items(listed: str) -> set[str]:
    return set(re.split(", | or ", listed)) - {""}


def _only_gains(old: Json, new: Json) -> bool:
    """Whether a schema is the old one with more optional fields, at any depth."""
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_only_gains, old, new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return bool(old == new)
    for key in old.keys() | new.keys():
        if key in ("properties", "$defs"):
            before, after = old.get(key, {}), new.get(key, {})
            fits = all(name in after and _only_gains(before[name], after[name]) for name in before)
        elif key == "required" and isinstance(new.get(key, []), list):
            fits = set(new.get(key, ())) <= set(old.get(key, ()))
        else:
            fits = key in old and key in new and _only_gains(old[key], new[key])
        if not fits:
            return False
    return True


def _digest(schema: Json) -> str:
    return fingerprint(schema)[:8]


def _without_prose(schema: Json) -> Json:
    if isinstance(schema, list):
        return [_without_prose(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _without_prose(part)
        for key, part in schema.items()
        if not (key in ("description", "title") and isinstance(part, str))
    }
