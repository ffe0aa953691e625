"""`quarterdeck fork`."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from quarterdeck.cli.loading import load_team, open_runtime
from quarterdeck.cli.options import (
    DEFAULT_STORE,
    JsonOption,
    LimitOption,
    ModelOption,
    StoreOption,
    TeamArgument,
    limits_from,
)
from quarterdeck.cli.output import (
    Part,
    as_text,
    call_text,
    print_json,
    print_table,
    progress,
    results,
    say,
    status_part,
)
from quarterdeck.cli.timeline import Narrator
from quarterdeck.core.results import Result, Status
from quarterdeck.core.text import count, one_line
from quarterdeck.journal import kinds
from quarterdeck.values.codec import encode, fingerprint

if TYPE_CHECKING:
    from quarterdeck.testing.forks.running import ForkResult


def fork(
    target: TeamArgument,
    run_id: Annotated[str, typer.Argument(help="From `quarterdeck runs`.")],
    at: Annotated[
        int | None,
        typer.Option(metavar="EVENT", help="Replay up to this number of `show --full`."),
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, help="How many forks to run.")] = 1,
    live_reads: Annotated[
        bool, typer.Option("--live-reads", help="Make the reads that the run did not record.")
    ] = False,
    model: ModelOption = None,
    limit: LimitOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Try a run again with today's code, and show both endings. No write runs.

    Reads get their recorded results, and the store is not changed. Policies and the model are
    real. It exits 1 if a fork fails, and otherwise 0, whatever the endings.
    """
    from quarterdeck.testing.forks.running import ForkPoint

    limits = limits_from(limit)
    open_runtime(store)  # which refuses a path that has no store
    loaded = load_team(target)
    runtime = loaded.runtime(store, model, deps=None)

    async def play() -> list[ForkResult]:
        forks = []
        try:
            point = await ForkPoint.find(loaded.team, runtime, run_id, at)
            for number in range(1, repeats + 1):
                made = await point.play(live_reads=live_reads, deps=loaded.deps(), limits=limits)
                forks.append(made)
                if repeats > 1:
                    say(progress, (f"Fork {number} of {repeats}: {made.status.value}", "dim"))
        finally:
            await runtime.aclose()
        return forks

    forks = asyncio.run(play())
    first = forks[0]
    if as_json:
        print_json(
            {
                "original": first.original.to_json(),
                "forks": [each.to_json() for each in forks],
                "as_the_original": _as_the_original(forks),
            }
        )
    else:
        if repeats == 1:
            Narrator(progress, first.events[: first.at - 1]).replay(
                first.events[first.at - 1 :], ()
            )
            progress.print()
        _print_endings(forks)
    _print_hints(forks, live_reads)
    raise typer.Exit(1 if any(each.status is Status.FAILED for each in forks) else 0)


def _kind_of_ending(result: Result) -> str:
    """The same for endings that differ only in their words."""
    writes = sorted(fingerprint([each.tool, encode(each.args)]) for each in result.writes)
    waiting = sorted(fingerprint([i.kind, i.tool, encode(i.args)]) for i in result.pending)
    return fingerprint([result.status.value, writes, waiting])


def _as_the_original(forks: Sequence[ForkResult]) -> int:
    return sum(_kind_of_ending(each) == _kind_of_ending(each.original) for each in forks)


def _print_endings(forks: Sequence[ForkResult]) -> None:
    """A column for the original, and one for each kind of ending, the commonest first."""
    alike: dict[str, list[ForkResult]] = {}
    for each in forks:
        alike.setdefault(_kind_of_ending(each), []).append(each)
    groups = sorted(alike.values(), key=len, reverse=True)
    headings = [f"{len(group)} of {len(forks)} forks" for group in groups]
    if len(forks) == 1:
        headings = [f"fork at event {forks[0].at}"]
    columns = [_cells(forks[0].original), *(_cells(group[0]) for group in groups)]
    rows = [
        [(label, "dim"), *(column[label] for column in columns)]
        for label in columns[0]
        if any(column[label] for column in columns)
    ]
    print_table(["", "original", *headings], rows)
    same = f"{_as_the_original(forks)} of {count(len(forks), 'fork')}"
    say(results, f"\n{same} had the original's status, writes and waiting calls. No write ran.")


def _cells(result: Result) -> dict[str, Part]:
    def lines(texts: Sequence[str]) -> str:
        return "\n".join(one_line(text, 400) for text in texts)

    waiting = [
        f"{item.kind} of {call_text(item.tool, item.args)}: {item.reason}"
        if item.tool
        else f"an answer: {item.reason}"
        for item in result.pending
    ]
    return {
        "status": status_part(result.status),
        "why": "" if waiting else one_line(result.reason, 400),
        "writes": lines([call_text(each.tool, each.args) for each in result.writes]) or "none",
        "not done": lines([str(problem) for problem in result.problems]),
        "waits for": lines(waiting),
        "answer": "\n".join(one_line(as_text(answer), 1000) for answer in result.answers),
    }


def _print_hints(forks: Sequence[ForkResult], live_reads: bool) -> None:
    for call in dict.fromkeys(call for each in forks for call in each.unrecorded):
        what = "was made live" if live_reads else "failed. --live-reads would make it"
        say(progress, (f"The run did not record {call}, so that read {what}.", "yellow"))
    if (choice := _replayed_choice(forks[0])) is not None:
        hint = f"The model's choice of a write was replayed. It chooses again with --at {choice}."
        say(progress, (hint, "yellow"))


def _replayed_choice(result: ForkResult) -> int | None:
    """The replayed event in which a model proposed a write that the fork had yet to see through."""
    replayed = result.events[: result.at - 1]
    ended = {data["call_id"] for _, data in kinds.TOOL_RESULT.among(replayed)}
    writes = {
        data["call_id"] for _, data in kinds.TOOL_REQUEST.among(result.events) if data["writes"]
    }
    for event, reply in kinds.MODEL_REPLY.among(replayed):
        if any(call["id"] in writes - ended for call in reply.get("calls", ())):
            return event.seq
    return None
