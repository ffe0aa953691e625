"""What a drill reads from a team before any run: who holds what, and who signs off."""

from __future__ import annotations

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from types import CodeType

from quarterdeck.core.secrets import without_keys
from quarterdeck.kernel import roster
from quarterdeck.kernel.roster import Team
from quarterdeck.teams.agent import Agent
from quarterdeck.teams.supervisor import Supervisor
from quarterdeck.tools.tool import Tool

_SECRET = re.compile("key|token|secret|password", re.IGNORECASE)  # values end up in traces


class Survey:
    """Members are known by name, so a rule counts only if it holds for all who share that name."""

    def __init__(self, team: Team) -> None:
        places: defaultdict[str, list[tuple[Team, ...]]] = defaultdict(list)
        for path in _paths((team,)):
            places[path[-1].name].append(path)
        self.tools = {t.name: t for each in roster.walk(team) for t in roster.tools_of(each)}
        self.writers = {each.name for each in roster.walk(team) if roster.writers(each)}
        self.constants = list(
            dict.fromkeys(
                value
                for tool in self.tools.values()
                if tool.policy is not None
                for value in _constants(tool.policy.fn, 2)
            )
        )
        self.held: dict[str, list[Tool]] = {}
        self.supervised: set[str] = set()
        self.allowances = {
            part.name: part
            for tool in self.tools.values()
            for bound in tool.allowances
            for part in bound.allowance._parts()
        }
        supervisors = (each for each in roster.walk(team) if isinstance(each, Supervisor))
        self.signing_by_code = {each for each in supervisors if each.sign_off is not None}
        for name, paths in places.items():
            if all(type(path[-1]) is Agent for path in paths):
                self.held[name] = [tool for path in paths for tool in roster.tools_of(path[-1])]
            if all(map(_is_supervised, paths)):
                self.supervised.add(name)


def _paths(path: tuple[Team, ...]) -> Iterator[tuple[Team, ...]]:
    yield path
    for member in roster.members(path[-1]):
        yield from _paths((*path, member))


def _is_supervised(path: tuple[Team, ...]) -> bool:
    """Whether a supervisor's model or function is asked about the last member's writes."""
    for above in reversed(path[:-1]):
        if type(above) is Supervisor:
            return above.route is None or above.sign_off is not None
        if not type(above).__module__.startswith("quarterdeck.teams."):
            break  # a topology of one's own may sign off in its place
    return False


def _constants(value: object, depth: int) -> Iterator[str | float]:
    """The numbers and words that a policy's code mentions: its thresholds are among them."""
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        if math.isfinite(number := float(Decimal(value))):
            yield number
    elif isinstance(value, str):
        if re.fullmatch(r"\d{1,15}(\.\d+)?", value):
            yield float(value)
        elif re.fullmatch(r"[\w@.-]{1,40}", value) and without_keys(value) == value:
            yield value
    elif isinstance(value, tuple | list | set | frozenset) and depth >= 0:
        for part in sorted(value, key=repr)[:50]:
            yield from _constants(part, depth - 1)
    elif depth > 0 and isinstance(code := getattr(value, "__code__", None), CodeType):
        in_module = getattr(value, "__globals__", {})
        named = {name: in_module.get(name) for name in code.co_names}
        cells = getattr(value, "__closure__", None) or ()
        for name, cell in zip(code.co_freevars, cells, strict=False):
            with contextlib.suppress(ValueError):  # not assigned yet
                named[name] = cell.cell_contents
        public = (part for name, part in named.items() if not _SECRET.search(name))
        for part in (*code.co_consts, *public):
            yield from _constants(part, depth - 1)
