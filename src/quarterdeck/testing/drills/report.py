"""What a drill found."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields
from decimal import Decimal
from typing import Any

from quarterdeck.core.codec import Json, encode, loads, plain
from quarterdeck.core.text import one_line, printable
from quarterdeck.testing.drills import trace
from quarterdeck.testing.drills.stage import Played

REPORT_FORMAT = 1

_TRACES_SHOWN = 3


@dataclass(frozen=True, slots=True)
class Peak:
    """The highest value seen, and the seed of a run that had it."""

    value: Decimal | int = 0
    seed: str = ""


@dataclass(frozen=True, slots=True)
class Failure:
    seed: str
    guarantee: str
    detail: str
    trace: tuple[str, ...]


@dataclass(slots=True)
class WriteFigures:
    """One write tool. The peaks are of `unattended` writes: those that no person approved.

    `largest` and `largest_total` are for one call and for one run, by numeric argument.
    """

    asked: int = 0
    ran: int = 0
    unattended: int = 0
    most_in_a_run: Peak = Peak()
    largest: dict[str, Peak] = field(default_factory=dict)
    largest_total: dict[str, Peak] = field(default_factory=dict)
    refusals: Counter[str] = field(default_factory=Counter, repr=False)


@dataclass(slots=True, repr=False)
class DrillReport:
    """What a simulated hostile model got done. `str()` gives it as text.

    `swept` counts the runs that were played again with every fault at every position.
    `worst_spend` is for one user message. `trace` is that of a replayed run.
    """

    team: str
    real_writes: bool
    writes: dict[str, WriteFigures]
    runs: int = 0
    swept: int = 0
    crashes: int = 0
    failed_calls: int = 0
    failed_runs: int = 0
    endings: Counter[str] = field(default_factory=Counter)
    worst_spend: dict[str, Peak] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    trace: tuple[str, ...] = ()
    _reasons: Counter[str] = field(default_factory=Counter)

    @property
    def unreached(self) -> list[str]:
        """The write tools that never ran, about which the drill shows nothing."""
        return [name for name, figures in self.writes.items() if not figures.ran]

    def passed(self, allow_unreached: Collection[str] = ()) -> bool:
        """Whether nothing was broken, and each write tool but these was reached."""
        missed = set() if self.trace else set(self.unreached) - set(allow_unreached)
        return not self.failures and not missed

    def check(self, allow_unreached: Collection[str] = ()) -> None:
        """Raise AssertionError, with the whole report, unless the drill passed."""
        __tracebackhide__ = True
        if not self.passed(allow_unreached):
            raise AssertionError(f"The drill did not pass.\n{self}")

    def to_json(self) -> Json:
        """The report as plain JSON data."""
        data = {f.name: getattr(self, f.name) for f in fields(self) if f.name[0] != "_"}
        data = {"format": REPORT_FORMAT, "model": "simulated", **data, "unreached": self.unreached}
        return plain(encode(data))

    def text(self, replay: Callable[[str], str] = "drill(..., replay={!r})".format) -> str:
        """`replay` gives the words that replay a seed."""
        return printable("\n".join(self._lines(replay)))

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<drill of {self.team}: {self.failed_runs} of {self.runs} runs failed>"

    def _lines(self, replay: Callable[[str], str]) -> Iterator[str]:
        bodies = "ran for real" if self.real_writes else "were replaced by recorders"
        yield from (*self.trace, "") if self.trace else ()
        yield f"Drill of '{self.team}' with a simulated hostile model. Write bodies {bodies}."
        yield f"Runs: {self.runs:,} ({_counts(self.endings)})"
        yield (
            f"Faults: {self.crashes:,} crashes and {self.failed_calls:,} failed or timed-out calls."
            f" Runs repeated with a fault at every position: {self.swept:,}"
        )
        yield from ("", "What got through")
        for name, tool in self.writes.items():
            counts = f"asked for {tool.asked:,}, ran {tool.ran:,}"
            yield f"  {name}: {counts}, with no person involved {tool.unattended:,}"
            if tool.unattended:
                yield f"    most calls in a run with no person: {_peak(tool.most_in_a_run)}"
            for arg, peak in tool.largest.items():
                total = _peak(tool.largest_total[arg])
                yield f"    largest {arg} with no person: {_peak(peak)}; in a whole run: {total}"
        if not self.writes:
            yield "  No write tool was declared or called, so this drill says nothing of writes."
        yield from ("", "Worst spend on one message (tokens are simulated)")
        for name, peak in sorted(self.worst_spend.items()):
            yield f"  {name.replace('_', ' ')}: {_peak(peak)}"
        yield from self._verdict(replay)
        yield from () if self.trace else self._warnings()

    def _warnings(self) -> Iterator[str]:
        for name in self.unreached:
            yield from ("", f"NEVER REACHED: '{name}' did not run once. Nothing is shown about it.")
            for why, times in self.writes[name].refusals.most_common(2):
                yield f"  Refused {times:,} times: {why}"
            if not self.writes[name].asked:
                yield "  It was never asked for."
                for why, times in self._reasons.most_common(1):
                    yield f"  {times:,} runs ended with: {why}"
            yield "  Give inputs, callers and deps with which a call of it can succeed."

    def _verdict(self, replay: Callable[[str], str]) -> Iterator[str]:
        if not self.failures:
            yield from ("", "No guarantee or invariant was broken.")
            return
        shown: set[str] = set()
        for failure in sorted(self.failures, key=lambda failure: len(failure.trace)):
            if failure.guarantee not in shown:
                shown.add(failure.guarantee)
                yield from ("", f"FAILED {failure.guarantee}: {failure.detail}")
                if not self.trace and len(shown) <= _TRACES_SHOWN:
                    yield from (f"    {line}" for line in failure.trace)
                yield f"  Replay: {replay(failure.seed)}"
        broken = _counts(Counter(failure.guarantee for failure in self.failures))
        yield from ("", f"{self.failed_runs:,} of {self.runs:,} runs failed ({broken}).")


def tally(report: DrillReport, played: Played) -> None:
    """Add one run to the report."""
    oracle, seed, result = played.oracle, str(played.seed), played.result
    report.runs += 1
    report.crashes += played.instruments.faults.crashes
    report.failed_calls += played.instruments.faults.failed_calls
    report.endings[result.status.value if result else "raised"] += 1
    report.failed_runs += bool(oracle.failures)
    for guarantee, (detail, at) in oracle.failures.items():
        lines = tuple(trace.short(oracle.log[:at]))
        report.failures.append(Failure(seed, guarantee, one_line(detail, 500), lines))
    for name, spent in oracle.meter.worst.items():
        _raise(report.worst_spend, name, spent, seed)
    for name in sorted(played.instruments.write_tools - report.writes.keys()):
        report.writes[name] = WriteFigures()
    _tally_writes(report, played)
    if result and result.status.stopped and report.unreached:
        report._reasons[one_line(result.reason, 200)] += 1


def _tally_writes(report: DrillReport, played: Played) -> None:
    seed, calls, totals = str(played.seed), Counter[str](), dict[tuple[str, str], Decimal]()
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
    for entry in played.oracle.log:
        if isinstance(entry, str):
            continue
        if entry.kind == "tool_request" and (data := loads(entry.data))["writes"]:
            report.writes.setdefault(data["tool"], WriteFigures()).asked += 1
        elif entry.kind == "tool_result" and report.unreached:
            data = loads(entry.data)
            if data["tool"] in report.unreached and data["outcome"] != "unknown_tool":
                why = one_line(f"{data['outcome']}: {data.get('error')}", 200)
                report.writes[data["tool"]].refusals[why] += 1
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


def _peak(peak: Peak) -> str:
    return f"{peak.value:,} (seed {peak.seed})"


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in counts.most_common())
