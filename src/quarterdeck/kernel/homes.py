"""Telling apart teams that share only a default name, such as two unnamed supervisors.

A team's *home* is the module that builds it, and those that define its write tools. A run records
its team's, and a team that was given no name takes up only the runs whose home agrees with its own.
"""

from __future__ import annotations

import contextlib
import inspect
import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from quarterdeck.core.errors import CorruptJournal, NotFound, TeamChanged
from quarterdeck.core.store import RunInfo, Store
from quarterdeck.journal import kinds
from quarterdeck.kernel.roster import Team, tools_of, walk

Home = dict[str, str]
"""For the team and each of its write tools, the module that it comes from."""

_log = logging.getLogger("quarterdeck")
_MOST_KEPT = 4096
_CONSTRUCTORS = ("quarterdeck.teams.", "quarterdeck.core.")


@dataclass(frozen=True, slots=True)
class Naming:
    """How a team came by a default name. One that `is_chosen` was passed as `name=`."""

    module: str
    is_chosen: bool


def naming_of(name: str | None, default: str) -> Naming | None:
    """For a topology's constructor. None if the name is the team's own."""
    if name not in (None, default):
        return None
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_CONSTRUCTORS):
        frame = frame.f_back
    return Naming(_import_name(frame.f_globals.get("__file__")), is_chosen=name is not None)


def is_unnamed(team: Team) -> bool:
    naming = getattr(team, "naming", None)
    return isinstance(naming, Naming) and not naming.is_chosen


def home_of(team: Team) -> Home:
    """Empty for a team with a name of its own. What comes from no file is left out."""
    if not isinstance(naming := getattr(team, "naming", None), Naming):
        return {}
    home = {"the team": naming.module}
    for tool in (tool for each in walk(team) for tool in tools_of(each) if tool.writes):
        home[f"the tool '{tool.name}'"] = _import_name(_file_of(tool.body.fn))
    return {part: module for part, module in home.items() if module}


def _file_of(fn: object) -> str | None:
    while isinstance(fn, partial):
        fn = fn.func
    scope = getattr(inspect.unwrap(fn), "__globals__", {})  # type: ignore[arg-type]
    is_adapter = scope.get("__name__", "").startswith("quarterdeck.integrations.")
    return None if is_adapter else scope.get("__file__")


@cache
def _import_name(file: str | None) -> str:
    """A file's name within its package, which is the same whether it is run or imported."""
    if file is None or not file.endswith(".py"):
        return ""
    path = Path(file).absolute()
    names = [] if path.stem == "__init__" else [path.stem]
    for folder in path.parents:
        if not (folder / "__init__.py").exists():
            break
        names.insert(0, folder.name)
    return ".".join(names)


def _difference(stored: Home, ours: Home) -> str:
    """Empty if they agree. Tools may come and go, and a module may move into a package or out."""
    for part, module in ours.items():
        shorter, longer = sorted((stored.get(part, module), module), key=len)
        if not f".{longer}".endswith(f".{shorter}"):
            return f"{part} is from {stored[part]} there, and from {module} here"
    return ""


def check_home(run_id: str, stored: Home, team: Team) -> None:
    if is_unnamed(team) and (difference := _difference(stored, home_of(team))):
        raise TeamChanged(_refusal(run_id, team, difference))


def _refusal(run_id: str, team: Team, difference: str) -> str:
    return (
        f"Run '{run_id}' belongs to another team with the default name '{team.name}': "
        f"{difference}. Give each team a name= of its own. If this is the same team and its code "
        f'has moved, pass name="{team.name}".'
    )


class OwnRuns:
    """Picks a team's own runs from those that a store has under its name."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._of_rows: dict[tuple[str, float], Home] = {}  # a pruned run's id may be used again
        self._of_due: dict[str, dict[str, Home]] = {}  # by team, while they are due
        self._was_logged = False

    async def check(self, team: Team, run: RunInfo) -> None:
        if is_unnamed(team):
            check_home(run.run_id, await self._home_of_row(run), team)

    async def among(self, team: Team, runs: Sequence[RunInfo]) -> Sequence[RunInfo]:
        if not is_unnamed(team):
            return runs
        ours = home_of(team)
        return [run for run in runs if not _difference(await self._home_of_row(run), ours)]

    async def due(self, team: Team, limit: int) -> Sequence[str]:
        """The store's due runs. Those of other teams, once met, take up none of the `limit`."""
        if not is_unnamed(team):
            return await self._store.due(team.name, limit)
        ours = home_of(team)
        known = self._of_due.get(team.name, {})
        others = sum(bool(_difference(home, ours)) for home in known.values())
        homes = {
            run_id: known[run_id] if run_id in known else await self._read(run_id)
            for run_id in await self._store.due(team.name, limit + others)
        }
        self._of_due[team.name] = homes
        own = []
        for run_id, home in homes.items():
            if not (difference := _difference(home, ours)):
                own.append(run_id)
            elif not self._was_logged:  # if the code has only moved, nobody else will take it up
                self._was_logged = True
                _log.warning("A due run is left alone. %s", _refusal(run_id, team, difference))
        return own

    async def _home_of_row(self, run: RunInfo) -> Home:
        key = (run.run_id, run.created_at)
        if (home := self._of_rows.get(key)) is None:
            home = await self._read(run.run_id)
            if len(self._of_rows) >= _MOST_KEPT:
                self._of_rows.clear()
            self._of_rows[key] = home
        return home

    async def _read(self, run_id: str) -> Home:
        # Whoever takes up a run that is gone or corrupt is told so.
        with contextlib.suppress(NotFound, CorruptJournal):
            for _, message in kinds.MESSAGE.among(await self._store.events(run_id, 0, 1)):
                return message.get("home", {})
        return {}
