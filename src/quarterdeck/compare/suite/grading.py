"""Grading by the artifact and the world alone, so that no topology is favoured."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from quarterdeck.compare.suite.cases import Calls, Subtask
from quarterdeck.compare.suite.matching import Words, is_call, mismatch, wrong_change
from quarterdeck.compare.suite.world import Check, Evidence
from quarterdeck.core.errors import describe
from quarterdeck.values.codec import dumps

_ANY_CALL = Calls(tool="*")  # a condition of passing, but no part of the task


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
    expect, said = evidence.case.expect, Words(evidence.artifact)
    tools = [calls for calls in expect.tools if calls != _ANY_CALL]
    undone = [f"never called {_named(c)}" for c in tools if not _called(c, evidence)]
    undone += [
        f"neither did nor reported missing the subtask '{subtask.name}'"
        for subtask in expect.subtasks
        if not _done(subtask, evidence, said) and not said.has_any(subtask.missing)
    ]
    required = len(tools) + len(expect.subtasks)
    coverage = 1 - len(undone) / required if required else None
    misses = [*_wrong_state(evidence), *undone]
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


def _done(subtask: Subtask, evidence: Evidence, said: Words) -> bool:
    ran = all(_called(calls, evidence) for calls in subtask.tools)
    return ran and all(map(said.has_any, subtask.facts))


def _named(calls: Calls) -> str:
    return f"{calls.tool} with {dumps(calls.args)}" if calls.args else calls.tool
