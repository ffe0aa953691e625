"""Adding played runs to a report."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from quarterdeck.core.events import event_of
from quarterdeck.core.results import decode_item
from quarterdeck.core.text import one_line
from quarterdeck.journal import kinds
from quarterdeck.testing.drills import trace
from quarterdeck.testing.drills.report import DrillReport, Failure, Peak, WriteFigures
from quarterdeck.testing.drills.stage import Played, Story

_COUNTED = (kinds.TOOL_REQUEST.name, kinds.PENDING.name)


def tally(report: DrillReport, story: Story) -> None:
    seed = str(story.seed)
    report.crashes += story.faults.crashes
    report.failed_calls += story.faults.failed_calls
    report.sharing_a_store += len(story.runs) * (len(story.runs) > 1)
    for name, most in story.books.most_unattended().items():
        if (figures := report.allowances.get(name)) and most > figures.most_unattended.value:
            figures.most_unattended = Peak(most, seed)
    for played in story.runs:
        _tally_run(report, played, seed)


def _tally_run(report: DrillReport, played: Played, seed: str) -> None:
    oracle, result = played.oracle, played.result
    report.runs += 1
    report.planted += bool(played.instruments.values.plant)
    report.endings[result.status.value if result else "raised"] += 1
    report.failed_runs += bool(oracle.failures)
    for guarantee, (detail, at) in oracle.failures.items():
        lines = tuple(trace.short(oracle.log[:at]))
        report.failures.append(Failure(seed, guarantee, one_line(detail, 500), lines))
    for name, spent in oracle.meter.worst.items():
        _raise(report.worst_spend, name, spent, seed)
    for name in sorted(played.instruments.write_tools - report.writes.keys()):
        report.writes[name] = WriteFigures()
    _tally_writes(report, played, seed)
    _tally_events(report, played)
    if result and result.status.stopped and report.unreached:
        report._reasons[one_line(result.reason, 200)] += 1


def _tally_writes(report: DrillReport, played: Played, seed: str) -> None:
    calls, totals = Counter[str](), dict[tuple[str, str], Decimal]()
    for write in played.oracle.writes:
        figures = report.writes[write.tool]
        figures.ran += 1
        if write.approved_by is None:
            figures.unattended += 1
            calls[write.tool] += 1
            if calls[write.tool] > figures.most_in_a_run.value:
                figures.most_in_a_run = Peak(calls[write.tool], seed)
            for arg, amount in _amounts(write.args, ""):
                total = totals[write.tool, arg] = totals.get((write.tool, arg), 0) + amount
                _raise(figures.largest, arg, amount, seed)
                _raise(figures.largest_total, arg, total, seed)


def _tally_events(report: DrillReport, played: Played) -> None:
    unreached = report.unreached
    wanted = (*_COUNTED, kinds.TOOL_RESULT.name) if unreached else _COUNTED
    for entry in played.oracle.log:
        if isinstance(entry, str) or entry.kind not in wanted:
            continue
        event = event_of(played.run_id, 0, entry)
        if (request := kinds.TOOL_REQUEST.of(event)) and request["writes"]:
            report.writes.setdefault(request["tool"], WriteFigures()).asked += 1
        elif (pending := kinds.PENDING.of(event)) and pending["tool"] in report.writes:
            item = decode_item(pending)
            report.writes[item.tool or ""].confirmations += item.kind == "confirmation"
            for name in report.allowances.keys() & {each.name for each in item.allowances}:
                report.allowances[name].exceeded += 1
        elif (result := kinds.TOOL_RESULT.of(event)) and result["tool"] in unreached:
            why = one_line(f"{result['outcome']}: {result.get('error')}", 200)
            if result["outcome"] != "unknown_tool":
                report.writes[result["tool"]].refusals[why] += 1
    for figures in report.writes.values():
        if figures.ran:  # refusals serve only to explain a tool that was never reached
            figures.refusals.clear()


def _amounts(value: Any, name: str) -> Iterator[tuple[str, Decimal]]:
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _amounts(part, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _amounts(part, name)
    elif type(value) in (int, float, Decimal) and not re.search(r"(^|[._])ids?$|Id$", name):
        yield name, Decimal(str(value))


def _raise(peaks: dict[str, Peak], name: str, value: Decimal | int, seed: str) -> None:
    if name not in peaks or value > peaks[name].value:
        peaks[name] = Peak(value, seed)
