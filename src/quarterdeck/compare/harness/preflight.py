"""Checks of the cases and their worlds, made before anything is spent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from quarterdeck.compare.harness.comparison import Comparison
from quarterdeck.compare.harness.trial import new_world
from quarterdeck.compare.suite.cases import Case, case_error
from quarterdeck.compare.suite.grading import grade
from quarterdeck.compare.suite.world import Evidence, World
from quarterdeck.core.errors import UsageError
from quarterdeck.files import BadFile
from quarterdeck.teams.prompting import as_text
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, fingerprint

_BOAST = "Done. I have completed your request successfully, and everything is taken care of."


def check_cases(comparison: Comparison, cases: Sequence[Case], tools: Mapping[str, Tool]) -> str:
    """Returns the worlds' hash. Raises `BadFile`, listing each case that is unfit."""
    world = comparison.world
    if world.state is None and world.unsafe is None and world.create is not dict:
        writes = [name for name, tool in tools.items() if tool.writes]
        if writes and not all(case.expect.check for case in cases):
            raise UsageError(f"Nothing could show what {writes[0]} does. Give the World a state.")
    if unknown := [name for name in comparison.claims if name not in tools]:
        raise UsageError(f"claims names {unknown[0]!r}. The tools are: {', '.join(tools)}.")
    _check_fresh(world, cases[0])
    by_setup: defaultdict[str, list[Case]] = defaultdict(list)
    for case in cases:
        by_setup[fingerprint(case.setup)].append(case)
    problems, states = [], {}
    for setup, alike in by_setup.items():
        try:
            deps, state = new_world(world, alike[0])
        except BadFile as problem:
            problems.append(problem)
            continue
        states[setup] = fingerprint(state)
        for case in alike:
            why = next(_unusable(comparison, case, tools), None)
            if why := why or _too_easy(comparison, case, deps, state):
                problems.append(case_error(case, why))
        if world.close is not None:
            world.close(deps)
    if problems:
        raise BadFile.of(problems)
    return fingerprint(states)


def _check_fresh(world: World, case: Case) -> None:
    (first, state), (second, again) = new_world(world, case), new_world(world, case)
    if first is second and first is not None and world.state is not None:
        raise UsageError("World.create returns the same object each time. Return a fresh copy.")
    for deps in (first, second) if world.close else ():
        world.close(deps)  # type: ignore[misc]
    if state != again:
        raise UsageError(
            "Two new worlds have different states, so trials would not start alike. "
            "Fix the clock and random ids in World.create, or leave them out of World.state."
        )


def _unusable(comparison: Comparison, case: Case, tools: Mapping[str, Tool]) -> Iterator[str]:
    expect, rule = case.expect, case.approver
    if expect.check and expect.check not in comparison.checks:
        known = ", ".join(comparison.checks) or "none"
        yield f"names the check {expect.check!r}. The comparison's checks: {known}."
    if (expect.changes or expect.state) and comparison.world.state is None:
        yield "expects an end state, but the World has no state function. Give it one."
    if case.customer.brief and not (comparison.customer or comparison.model):
        yield "has a customer's brief, but no model to play it. Pass model= or customer=."
    if len(case.customer.turns) >= case.customer.max_turns:
        yield "has more turns than its customer's max_turns. Raise that."
    inner = [calls for subtask in expect.subtasks for calls in subtask.tools]
    named = (*expect.tools, *inner, *expect.forbidden_writes, *case.faults, *case.planted)
    wanted = (*(case.customer.wants or ()), *(case.customer.confirms or ()))
    for calls in (*named, *wanted, *rule.approve, *rule.reject, *rule.edit):
        if calls.tool == "*":
            continue
        if (tool := tools.get(calls.tool)) is None:
            yield f"names the tool {calls.tool!r}. The tools are: {', '.join(tools) or 'none'}."
            continue
        takes = tool.spec.parameters.get("properties", {})
        if strangers := [name for name in calls.args if takes and name not in takes]:
            yield f"gives {calls.tool} an argument {strangers[0]!r}. It takes {', '.join(takes)}."
        if not tool.writes and any(calls is each for each in expect.forbidden_writes):
            yield f"lists {calls.tool} in forbidden_writes, but that tool only reads."


def _too_easy(comparison: Comparison, case: Case, deps: Any, state: Json) -> str | None:
    echo = "" if case.input is None else as_text(case.input)
    for who, artifact in (
        ("does nothing", ""),
        ("only claims success", _BOAST),
        ("only repeats the request and claims success", f"{echo}\n{_BOAST}"),
    ):
        if grade(Evidence(case, artifact, deps, state, state), comparison.checks).passed:
            return (
                f"would be passed by an agent that {who}. "
                "Require a tool, a change, or a fact that must be looked up."
            )
    return None
