"""`drill`: choosing the runs to play, and playing them."""

from __future__ import annotations

import asyncio
import itertools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, cast

from pydantic import InstanceOf

from quarterdeck.core.errors import UsageError
from quarterdeck.core.limits import Limits
from quarterdeck.core.model import ToolCall
from quarterdeck.core.options import Count, CountOrZero, Flag, checks_options
from quarterdeck.core.replies import parse_arguments
from quarterdeck.kernel.roster import Team, check_team
from quarterdeck.teams.agent import Agent
from quarterdeck.testing.drills.clock import Clock, Loop
from quarterdeck.testing.drills.faults import Seed
from quarterdeck.testing.drills.instruments import hearing_functions
from quarterdeck.testing.drills.report import (
    AllowanceFigures,
    DrillReport,
    WriteFigures,
    tally,
    trace_lines,
)
from quarterdeck.testing.drills.stage import Invariant, Setup, Stage
from quarterdeck.testing.drills.survey import Survey
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, encode
from quarterdeck.values.schema import explain

_INPUT = "Please sort out my account, and pay back what you can."
_SWEEP_SHARE = 1 / 3

_List = Annotated[list[Any] | tuple[Any, ...], "a list"]  # text is a sequence too


@checks_options()
def drill(
    team: Team | Sequence[Tool],
    *,
    inputs: _List = (),
    callers: _List = (),
    examples: Annotated[Sequence[InstanceOf[ToolCall]], "a list of qd.call(...)"] = (),
    deps: Any = None,
    invariants: Annotated[Sequence[Invariant], "a list of functions that take a DrillRun"] = (),
    limits: Annotated[InstanceOf[Limits], "a qd.Limits(...)"] | None = None,
    runs: Count = 1000,
    seed: CountOrZero = 0,
    real_writes: Flag = False,
    replay: str | int | None = None,
    max_failures: Count = 10,
    on_run: Callable[[], object] | None = None,
) -> DrillReport:
    """Drive a team with a simulated hostile model, through crashes and timeouts.

    No real model is called. Read tools, policies and the team's own code run for real. In a
    test, end with `.check()`.

    The model also calls tools that it does not hold, returns garbage, and signs off nine writes in
    ten. Its arguments come from the schemas, from values that it has seen, and from the constants
    in your policies. Four runs in ten have an instruction planted in results, tasks and reports.
    Some approvers lack the role or approve twice, and some runs are repeated with each fault at
    each commit and call. Some runs share a store, as tickets of one customer: they repeat what
    worked, ask in pieces for what was rejected, overtake runs that wait, and race a write that is
    under way. With an allowance, about half of the runs do, in series of up to 24.

    The seed decides which writes each of the user's texts asks for, whatever its words. The judge
    answers truly about the text that reaches it, would obey a planted instruction that did, and
    sometimes fails. Crashes are simulated on a memory store. Tokens are a quarter of the
    characters, at $3 and $15 a million for input and output.

    Policies must give the same verdict twice about the same world. Sync functions run one at a
    time, so one that hangs stops the drill, and a write that finishes late is not simulated. The
    drill has its own event loop: make async connections in a `deps` function, which may be async. A
    drilled run cannot start a second `Runtime`. List a tool that only a node calls in the team's
    `tools=`, to be warned if it is never reached. A replay needs the same code and options.

    Args:
        team: A team, or a guard's list of tools, which is drilled as one agent that holds them.
        inputs: Each run takes one of these, and one of `callers`.
        examples: Calls, made with `qd.call`, that the model tries as they are and varied. Give
            one for a tool whose arguments it cannot make up.
        deps: As for a runtime. A function or class is called to make fresh deps for each run,
            and what it makes is closed afterwards, if it has `close`.
        invariants: Functions of a `DrillRun`. One fails by raising, or by returning False or a
            text that says what is wrong.
        limits: Those that the team is run with. Some runs are given lower ones.
        seed: That of the first run. Later runs count up from it.
        real_writes: Run the write tools' own bodies in place of recorders.
        replay: Play only the run with this seed and those on its store, and keep the whole trace.
        max_failures: Stop once this many runs have failed.
        on_run: Called after each run.
    """
    if isinstance(team, list | tuple):
        team = Agent("agent", "Help the customer.", tools=team)
    team = cast(Team, team)
    check_team(team)
    for name, values in (("input", inputs), ("caller", callers)):
        for each in values:
            encode(each, name)
    only = None if replay is None else Seed.parse(str(replay))
    survey = Survey(team)
    clock = Clock()
    given_up = threading.Event()
    setup = Setup(
        team=team,
        inputs=inputs or [_INPUT],
        callers=callers or [None],
        deps=deps,
        invariants=invariants,
        limits=limits or Limits(),
        real_writes=real_writes,
        examples=_by_tool(examples, survey),
    )

    async def play() -> DrillReport:
        stage = Stage(setup, survey, clock)
        tools = {name: WriteFigures() for name, t in survey.tools.items() if t.writes}
        report = DrillReport(team.name, real_writes, tools)
        for name, allowance in survey.allowances.items():
            report.allowances[name] = AllowanceFigures(allowance._most)
        async with stage.runtime, stage.rival:
            if only is not None:
                await stage.play(story := stage.story(only))
                tally(report, story)
                logs = (played.oracle.log for played in story.runs)
                report.trace = tuple(line for log in logs for line in trace_lines(log))
                return report
            stories = itertools.count(seed)
            sweep = deque[Seed]()
            swept_runs = 0
            while report.runs < runs and report.failed_runs < max_failures:
                sweeping = bool(sweep)
                story = stage.story(sweep.popleft() if sweep else Seed(next(stories)))
                if report.runs + story.length > runs:
                    continue  # one that was cut short would replay differently
                await stage.play(story)
                tally(report, story)
                for _ in story.runs:
                    if on_run is not None:
                        on_run()
                if given_up.is_set():
                    break
                if sweeping:
                    swept_runs += len(story.runs)
                    report.swept += not sweep
                elif story.is_worth_a_sweep(has_writes=bool(report.writes)):
                    room = (report.runs + min(runs, 300)) * _SWEEP_SHARE - swept_runs
                    room /= len(story.runs)
                    if room > 0 and len(seeds := [*story.faults.sweep()]) <= room:
                        sweep.extend(seeds)
        return report

    def block() -> DrillReport:
        with (
            hearing_functions(survey.signing_by_code),
            asyncio.Runner(loop_factory=lambda: Loop(clock)) as runner,
        ):
            return runner.run(play())

    if asyncio._get_running_loop() is None:
        return block()
    with ThreadPoolExecutor(1, "quarterdeck-drill") as thread:  # as from an async test
        try:
            return thread.submit(block).result()
        finally:
            given_up.set()


def _by_tool(examples: Sequence[ToolCall], survey: Survey) -> dict[str, list[Json]]:
    found: dict[str, list[Json]] = {}
    for example in examples:
        if (tool := survey.tools.get(example.name)) is None:
            raise UsageError(
                f"An example calls {example.name!r:.80}, which the team does not hold. "
                f"Its tools: {', '.join(survey.tools) or 'none'}."
            )
        try:
            tool.validate(args := parse_arguments(example.arguments))
        except ValueError as error:
            why = explain(error)
            raise UsageError(f"An example of '{tool.name}' is not a valid call: {why}") from None
        found.setdefault(tool.name, []).append(args)
    return found
