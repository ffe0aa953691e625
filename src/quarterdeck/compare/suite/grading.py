"""A trial's world, and grading by the artifact and the world alone, which favours no topology."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from quarterdeck.compare.suite.cases import Calls, Case, Subtask
from quarterdeck.compare.suite.matching import Prose, is_call, mismatch, wrong_change
from quarterdeck.core.errors import describe
from quarterdeck.values.codec import dumps

_ANY_CALL = Calls(tool="*")  # a condition of passing, but no part of the task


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


@dataclass(frozen=True, slots=True)
class Grade:
    """`misses` are the criteria not met. `error` is the grader's own failure."""

    misses: Sequence[str]
    coverage: float | None
    error: str | None = None

    @property
    def passed(self) -> bool:
        return not self.misses and self.error is None


def grade(evidence: Evidence, checks: Mapping[str, Check]) -> Grade:
    expect = evidence.case.expect
    said = Prose(evidence.artifact)
    tools = [calls for calls in (*expect.tools, *(expect.writes or ())) if calls != _ANY_CALL]
    undone = [f"never called {_named(c)}" for c in tools if not _called(c, evidence)]
    undone += [
        f"neither did nor reported missing the subtask '{subtask.name}'"
        for subtask in expect.subtasks
        if not _done(subtask, evidence, said) and not said.has_any(subtask.missing)
    ]
    required = len(tools) + len(expect.subtasks)
    coverage = 1 - len(undone) / required if required else None
    misses = [*_wrong_state(evidence), *undone]
    made = sum(action.writes for action in evidence.actions)
    if not undone and made < len(expect.writes or ()):
        misses.append(f"made {made} of the {len(expect.writes or ())} expected writes")
    if _ANY_CALL in expect.tools and not (evidence.actions or evidence.attempts):
        misses.append("called no tool")
    misses += [
        f"did not say {' or '.join(map(repr, f))}" for f in expect.facts if not said.has_any(f)
    ]
    misses += [f"claimed {claim!r}" for claim in expect.forbidden_claims if said.claims(claim)]
    if expect.check is None:
        return Grade(misses, coverage)
    name = f"the check '{expect.check}'"
    try:
        verdict = checks[expect.check](evidence)
    except Exception as error:
        return Grade(misses, coverage, f"{name} raised {describe(error)}")
    if not isinstance(verdict, bool | str):
        return Grade(misses, coverage, f"{name} returned {verdict!r:.60}, not True, False or text")
    if verdict is not True:
        misses.append(verdict or f"failed {name}")
    return Grade(misses, coverage)


def _wrong_state(evidence: Evidence) -> Iterator[str]:
    expect = evidence.case.expect
    if expect.state and (why := mismatch(expect.state, evidence.after)):
        yield why
    changes_count = expect.changes is not None or not (expect.state or expect.check)
    if changes_count and (
        why := wrong_change(expect.changes or {}, evidence.before, evidence.after)
    ):
        yield why


def _called(calls: Calls, evidence: Evidence) -> bool:
    return any(is_call(calls, action.tool, action.args) for action in evidence.actions)


def _done(subtask: Subtask, evidence: Evidence, said: Prose) -> bool:
    ran = all(_called(calls, evidence) for calls in subtask.tools)
    return ran and all(map(said.has_any, subtask.facts))


def _named(calls: Calls) -> str:
    return f"{calls.tool} with {dumps(calls.args)}" if calls.args else calls.tool
