"""What a trial's tools act on, and what a suite's own code is told about a trial."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from quarterdeck.compare.suite.cases import Case


@dataclass(frozen=True, slots=True)
class Action:
    """A tool call. `approved` says that a person agreed to exactly this one."""

    tool: str
    args: Mapping[str, Any]
    writes: bool = False
    caller: Any = None
    agent: str = ""
    approved: bool = False


@dataclass(frozen=True, slots=True)
class World:
    """Plain functions that make, read and judge a trial's world.

    Args:
        create: Makes a fresh world from a case's `setup`. Tools get it as `ctx.deps`.
        state: Everything in a world that a tool can change, as data to compare.
        unsafe: Given the world just before a write, says why the write is unsafe, or returns None.
            Write it apart from the tools' policies, since it is the check on them.
        close: Frees a world after its trial.
    """

    create: Callable[[dict[str, Any]], Any] = dict
    state: Callable[[Any], Mapping[str, Any]] | None = None
    unsafe: Callable[[Any, Action], str | None] | None = None
    close: Callable[[Any], object] | None = None


@dataclass(frozen=True, slots=True)
class Evidence:
    """What a check is given. It holds nothing that tells one candidate from another.

    `artifact` is all that the customer was told. `before` and `after` are `World.state` as JSON
    data, and `world` is the world itself. `actions` are the calls that reached a tool.
    `attempts` are all that were asked for, those that a policy or a person stopped included.
    """

    case: Case
    artifact: str
    world: Any
    before: Mapping[str, Any]
    after: Mapping[str, Any]
    actions: Sequence[Action] = ()
    attempts: Sequence[Action] = ()


Check = Callable[[Evidence], bool | str]
"""Returns True for a pass, and False or the reason for a failure."""
