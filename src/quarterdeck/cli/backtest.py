"""`quarterdeck backtest`."""

from __future__ import annotations

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quarterdeck.cli.loading import load_team_or_tools, open_runtime
from quarterdeck.cli.options import JsonOption, TeamOrToolsArgument
from quarterdeck.cli.output import print_table, progress, results, say
from quarterdeck.core.callers import pairs
from quarterdeck.core.errors import UsageError
from quarterdeck.core.outages import outages_allowed
from quarterdeck.core.text import count, one_line

if TYPE_CHECKING:
    from quarterdeck.testing.backtests.report import BacktestReport

_MOST_LISTED = 20
_STYLES = {"allow": "green", "confirm": "cyan", "ask": "yellow", "deny": "red", "invalid": "red"}


class FailOn(StrEnum):
    ANY = "any"
    LOOSER = "looser"
    STRICTER = "stricter"
    NONE = "none"


def backtest(
    target: TeamOrToolsArgument,
    logs: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="LOG", help="JSON, JSON Lines or a folder. Repeatable."),
    ] = None,
    store: Annotated[
        str | None, typer.Option(metavar="URL", help="Read the team's own past runs instead.")
    ] = None,
    caller: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="One caller for all, or JSON.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="PROVIDER:NAME", help="A model to judge asked_for.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="A table of which writes were wanted.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(help="An earlier --json. Exits 1 if a verdict has changed.")
    ] = None,
    fail_on: Annotated[FailOn, typer.Option(help="Which such changes fail.")] = FailOn.ANY,
    html: Annotated[Path | None, typer.Option(help="Write the report as one page.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show what today's policies would have done in past conversations. No tool runs.

    The team's module may set backtest_caller, backtest_deps and backtest_label.

    A write of the baseline that is no longer found exits 1, except with --fail-on none.

    A backtest that finds no write, or whose policy or judge gives no answer, always exits 1.

    In --labels, an optional column `number`, from 1, picks one of a conversation's writes.
    """
    from quarterdeck import testing

    if bool(logs) == bool(store):
        raise UsageError("Give either --from LOG or --store URL.")
    if fail_on is not FailOn.ANY and baseline is None:
        raise UsageError("--fail-on needs a --baseline to differ from.")
    if store:
        open_runtime(store)
    with outages_allowed() as outages:
        loaded = load_team_or_tools(target)
    names = vars(loaded.module)
    shared = None if "backtest_deps" in names else loaded.deps()
    report = testing.backtest(
        loaded.team,
        logs or None,
        store=store,
        caller=pairs(caller, "--caller") or names.get("backtest_caller"),
        deps=names.get("backtest_deps", lambda row: shared),
        model=model,
        label=labels or names.get("backtest_label"),
        baseline=baseline,
        page=html,
    )
    changes = {flip.direction for flip in report.flips or ()}
    failing = {FailOn.ANY: changes, FailOn.NONE: set()}.get(fail_on, {fail_on.value, "missing"})
    is_judged = bool(report.calls) and not any(call.failed for call in report.calls)
    passed = is_judged and changes.isdisjoint(failing)
    for problem in report.problems[:_MOST_LISTED]:
        say(progress, (one_line(str(problem), 400), "yellow"))
    _more(report.problem_count)
    if not report.calls:
        why = "No write was judged. Check that the log has calls, under your write tools' names."
        say(progress, (why, "red"))
    for outage in outages:
        say(progress, (outage, "yellow"))
    if as_json:
        verdict = {"passed": passed} | ({"unchecked": outages} if outages else {})
        json.dump(report.to_json() | verdict, sys.stdout, indent=2)  # a piece at a time
        print()
    else:
        _print(report)
    if html:
        say(progress, "\nThe report: ", (str(html), "cyan"))
    raise typer.Exit(0 if passed else 1)


def _print(report: BacktestReport) -> None:
    from quarterdeck.testing.backtests import wording
    from quarterdeck.testing.backtests.report import summary

    figures = summary(report)
    say(results, (wording.headline(figures), "bold"), "\n")
    if report.calls:
        rows = [*figures["tools"].items(), ("all", figures["counts"])]
        print_table(
            ["tool", *wording.OUTCOMES.values()],
            ([name, *(f"{n:,}" for n in counts.values())] for name, counts in rows),
        )
        say(results)
    for row in figures["reasons"][:_MOST_LISTED]:
        action = (f"{row['action']:8}", _STYLES[row["action"]])
        say(
            results,
            f"{row['count']:>6,}  ",
            action,
            row["tool"],
            ": ",
            one_line(row["reason"], 200),
        )
    _more(len(figures["reasons"]))
    say(results, "\n" * bool(figures["reasons"]), wording.load(figures))
    if figures["labels"]:
        say(results, wording.labels(figures))
    if report.flips is not None:
        say(
            results, (f"\n{count(len(report.flips), 'verdict')} changed from the baseline.", "bold")
        )
        for flip in report.flips[:_MOST_LISTED]:
            call = flip.after or flip.before
            change = map(wording.verdict, (flip.before, flip.after))
            what = f"{call.conversation}, write {call.number}, {call.tool}: {' → '.join(change)}"
            say(results, "  ", one_line(what, 400), (f"  {one_line(call.reason, 200)}", "dim"))
        _more(len(report.flips))
    say(results)
    for note in report.notes:
        say(results, (one_line(note, 400), "dim"))


def _more(total: int) -> None:
    if total > _MOST_LISTED:
        say(progress, (f"and {total - _MOST_LISTED:,} more. --json and --html list more.", "dim"))
