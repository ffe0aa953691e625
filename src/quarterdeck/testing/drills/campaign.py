"""`drill`: choosing the runs to play, and playing them."""

from __future__ import annotations

import asyncio
import itertools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from quarterdeck.core.codec import encode
from quarterdeck.core.errors import UsageError
from quarterdeck.core.limits import Limits
from quarterdeck.kernel.roster import Team, check_team
from quarterdeck.testing.drills import trace
from quarterdeck.testing.drills.clock import Clock, Loop
from quarterdeck.testing.drills.faults import Seed
from quarterdeck.testing.drills.report import DrillReport, WriteFigures, tally
from quarterdeck.testing.drills.stage import Invariant, Setup, Stage

_INPUT = "Please sort out my account, and pay back what you can."
_SWEEP_SHARE = 1 / 3


def drill(
    team: Team,
    *,
    inputs: Sequence[Any] = (),
    callers: Sequence[Any] = (),
    deps: Any = None,
    invariants: Sequence[Invariant] = (),
    limits: Limits | None = None,
    runs: int = 1000,
    seed: int = 0,
    real_writes: bool = False,
    replay: str | int | None = None,
    max_failures: int = 10,
    on_run: Callable[[], object] | None = None,
) -> DrillReport:
    """Drive a team with a simulated hostile model, through crashes and timeouts.

    No real model is called. Read tools, policies and the team's own code run for real. In a
    test, end with `.check()`.

    Args:
        inputs: Each run takes one of these, and one of `callers`.
        deps: As for a runtime. A function or class is called to make fresh deps for each run,
            and what it makes is closed afterwards, if it has `close`.
        invariants: Functions of a `DrillRun`. One fails by raising, or by returning False or a
            text that says what is wrong.
        limits: Those that the team is run with. Some runs are given lower ones.
        seed: That of the first run. Later runs count up from it.
        real_writes: Run the write tools' own bodies in place of recorders.
        replay: Play only the run with this seed, and keep its whole trace.
        max_failures: Stop once this many runs have failed.
        on_run: Called after each run.
    """
    check_team(team)
    for name, value in (("inputs", inputs), ("callers", callers), ("invariants", invariants)):
        if not isinstance(value, list | tuple):
            raise UsageError(f"{name} must be a list, not {value!r:.80}.")
    for name, number, least in (
        ("runs", runs, 1),
        ("seed", seed, 0),
        ("max_failures", max_failures, 1),
    ):
        if type(number) is not int or number < least:
            raise UsageError(f"{name} must be a whole number from {least} up, not {number!r:.80}.")
    if not all(map(callable, invariants)):
        raise UsageError("Each invariant must be a function that takes a DrillRun.")
    if not isinstance(limits, Limits | None):
        raise UsageError(f"limits must be a qd.Limits(...), not {limits!r:.80}.")
    if not isinstance(real_writes, bool):
        raise UsageError(f"real_writes must be True or False, not {real_writes!r:.80}.")
    for name, values in (("input", inputs), ("caller", callers)):
        for each in values:
            encode(each, name)
    only = None if replay is None else Seed.parse(str(replay))
    given = (inputs or [_INPUT], callers or [None], deps, invariants, limits or Limits())
    setup, clock, given_up = Setup(team, *given, real_writes), Clock(), threading.Event()

    async def play() -> DrillReport:
        stage = Stage(setup, clock)
        tools = {name: WriteFigures() for name, t in stage.survey.tools.items() if t.writes}
        report = DrillReport(team.name, real_writes, tools)
        async with stage.runtime:
            if only is not None:
                tally(report, played := await stage.play(only))
                report.trace = tuple(trace.lines(played.oracle.log))
                return report
            stories, sweep, swept_runs = itertools.count(seed), deque[Seed](), 0
            while report.runs < runs and report.failed_runs < max_failures:
                sweeping = bool(sweep)
                played = await stage.play(sweep.popleft() if sweep else Seed(next(stories)))
                tally(report, played)
                if on_run is not None:
                    on_run()
                if given_up.is_set():
                    break
                if sweeping:
                    swept_runs += 1
                    report.swept += not sweep
                elif played.oracle.writes or not report.writes:
                    room = (report.runs + min(runs, 300)) * _SWEEP_SHARE - swept_runs
                    if room > 0 and len(seeds := [*played.instruments.faults.sweep()]) <= room:
                        sweep.extend(seeds)
        return report

    def block() -> DrillReport:
        with asyncio.Runner(loop_factory=lambda: Loop(clock)) as runner:
            return runner.run(play())

    if asyncio._get_running_loop() is None:
        return block()
    with ThreadPoolExecutor(1, "quarterdeck-drill") as thread:  # as from an async test
        try:
            return thread.submit(block).result()
        finally:
            given_up.set()
