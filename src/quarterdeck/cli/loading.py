"""Finding what MODULE:TEAM names, and the runtime to run it in."""

from __future__ import annotations

import asyncio
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

from quarterdeck.cli.output import progress, say
from quarterdeck.core.errors import QuarterdeckError, UsageError, describe
from quarterdeck.core.limits import Limits, limits_over
from quarterdeck.core.model import Model, ModelSettings
from quarterdeck.kernel.roster import Team, check_team
from quarterdeck.kernel.writer import Listener
from quarterdeck.runtime import Runtime
from quarterdeck.tools.tool import Tool

T = TypeVar("T")

_ENDPOINTS = [f"OTEL_EXPORTER_OTLP_{signal}ENDPOINT" for signal in ("", "TRACES_", "METRICS_")]


@dataclass(frozen=True, slots=True)
class Loaded(Generic[T]):
    """A team, and its module, whose `deps`, `model`, `limits` and `settings` go to the runtime.

    So do its `observers`. `deps` may be a function of no arguments that makes them.
    """

    team: T
    module: ModuleType

    def deps(self) -> Any:
        deps = getattr(self.module, "deps", None)
        return deps() if inspect.isfunction(deps) else deps

    def options(self) -> dict[str, Any]:
        kinds: dict[str, Any] = {"model": str | Model, "limits": Limits, "settings": ModelSettings}
        found = {name: getattr(self.module, name, None) for name in kinds}
        return {name: value for name, value in found.items() if isinstance(value, kinds[name])}

    def limits_with(self, chosen: Limits | None) -> Limits:
        """The module's limits, under those that were chosen with --limit."""
        return limits_over(chosen, self.options().get("limits", Limits()))

    def runtime(self, store: str, model: Model | str | None = None, **options: Any) -> Runtime:
        chosen = self.options()
        if model:
            chosen["model"] = model
        if "deps" not in options:
            chosen["deps"] = self.deps()
        options["observers"] = [*_observers_of(self.module), *options.get("observers", ())]
        return Runtime(store, **chosen | options)


def load_team(target: str) -> Loaded[Team]:
    loaded = load_team_or_tools(target)
    if isinstance(loaded.team, list):
        raise UsageError(
            f"{target} is a list, and this command needs a team. Only backtest, drill, mcp, serve "
            "and resume --all take a list of tools. A guarded run goes on when its application "
            "makes the call again."
        )
    return Loaded(loaded.team, loaded.module)


def load_team_or_tools(target: str) -> Loaded[Team | list[Tool]]:
    team, module = load(target, "MODULE:TEAM")
    if inspect.isfunction(team) and not _needs_arguments(team):
        team = team()
    if isinstance(team, Tool):
        raise UsageError(f"{target} is one tool. Name a team, or a list: tools = [{team.name}].")
    if isinstance(team, list | tuple):
        return Loaded(list(team), module)
    check_team(team)
    return Loaded(team, module)


def load(target: str, form: str) -> tuple[Any, ModuleType]:
    """The object that `package.module:name` or `path/file.py:name` names, and its module."""
    where, _, name = target.rpartition(":")
    if not where or not name.isidentifier():
        raise UsageError(f"{target!r:.100} is not of the form {form}, such as app:team.")
    module = _import(where)
    if not hasattr(module, name):
        teams = [key for key, value in vars(module).items() if _is_team(value)]
        hint = f"Its teams: {', '.join(teams)}." if teams else "Check the name after the colon."
        raise UsageError(f"{where} has nothing named '{name}'. {hint}")
    return getattr(module, name), module


def open_runtime(store: str) -> Runtime:
    """A runtime for reading and deciding. A mistyped path must not make a new, empty store."""
    path = store.removeprefix("sqlite:///")
    if path not in (store, "") and not Path(path).expanduser().exists():
        raise UsageError(
            f"There is no store at {path}. Pass --store or set QUARTERDECK_STORE, or start a run."
        )
    return Runtime(store)


def with_runtime(runtime: Runtime, work: Callable[[Runtime], Awaitable[T]]) -> T:
    async def main() -> T:
        async with runtime:
            return await work(runtime)

    return asyncio.run(main())


def _import(where: str) -> ModuleType:
    folder = os.getcwd()
    name = where
    if where.endswith(".py"):
        path = Path(where).resolve()
        if not path.is_file():
            raise UsageError(f"There is no file {where}. Check the path.")
        folder = str(path.parent)
        name = path.stem
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        module = importlib.import_module(name)
    except QuarterdeckError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise UsageError(
                f"There is no module '{name}' here. Run from its folder, or give path/file.py."
            ) from None
        last = traceback.extract_tb(error.__traceback__)[-1]
        at = "" if isinstance(error, SyntaxError) else f" ({last.filename}, line {last.lineno})"
        raise UsageError(f"Importing {where} failed. {describe(error)}{at}") from error
    if where.endswith(".py") and Path(module.__file__ or "").resolve() != Path(where).resolve():
        raise UsageError(f"{where} has the name of the module '{name}'. Rename the file.")
    return module


def _is_team(value: object) -> bool:
    return hasattr(value, "lead") and not isinstance(value, type)


def _needs_arguments(fn: Any) -> bool:
    try:
        inspect.signature(fn).bind()
    except TypeError:
        return True
    return False


def _observers_of(module: ModuleType) -> list[Listener]:
    given = getattr(module, "observers", ())
    observers = [each for each in given if callable(each)] if type(given) in (list, tuple) else []
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if is_disabled or not any(os.environ.get(name, "").strip() for name in _ENDPOINTS):
        return observers
    try:
        from quarterdeck.integrations.otel import Telemetry

        if not any(isinstance(each, Telemetry) for each in observers):
            observers.append(Telemetry.otlp())
    except UsageError as error:
        # The variables may be there for other programs, so they must not stop a run.
        say(progress, ("Warning: ", "yellow"), f"no telemetry is sent. {error}")
    return observers
