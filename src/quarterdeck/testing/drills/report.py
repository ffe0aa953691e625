"""What a drill found: the report, adding played runs to it, and a run's log as lines to read."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from decimal import Decimal
from typing import Any

from quarterdeck.core.events import Entry, event_of
from quarterdeck.core.results import decode_item
from quarterdeck.core.text import count, one_line, printable
from quarterdeck.journal import kinds
from quarterdeck.testing.drills.stage import Played, Story
from quarterdeck.values.codec import Json, encode, loads, plain, to_text

REPORT_FORMAT = 1

_TRACES_SHOWN = 3
_TRACED = {
    "message": ("follow-up", "input"),
    "resumed": ("resumes",),
    "delegation": ("delegates to", "worker"),
    "handoff": ("hands off to", "to"),
    "invalid": ("gave a bad reply:", "error"),
    "model_error": ("got no reply:", "error"),
    "tool_request": ("calls", "tool", "args"),
    "verdict": ("policy:", "action", "reason"),
    "asked": ("judge:", "phrase", "yes", "error"),
    "claimed": ("judge of the answer:", "yes", "error"),
    "sign_off": ("sign-off:", "action", "reason"),
    "pending": ("waits:", "kind", "reason"),
    "intent": ("stores its intent:", "tool"),
    "tool_result": ("gets", "outcome", "result", "error"),
    "timeout": ("timed out",),
    "ending": ("ends:", "status", "reason"),
}
_SHORT_TRACE = 14
_COUNTED = (kinds.TOOL_REQUEST.name, kinds.PENDING.name)


@dataclass(frozen=True, slots=True)
class Peak:
    """The highest value seen, and the seed of a run that had it."""

    value: Decimal | int = 0
    seed: str = ""


@dataclass(frozen=True, slots=True)
class DrillFailure:
    seed: str
    guarantee: str
    detail: str
    trace: tuple[str, ...]


@dataclass(slots=True)
class WriteFigures:
    """One write tool. The peaks are of `unattended` writes: those that no person approved.

    `largest` and `largest_total` are for one call and for one run, by numeric argument.
    `confirmations` are the times that the user was asked to confirm a call.
    """

    asked: int = 0
    ran: int = 0
    unattended: int = 0
    most_in_a_run: Peak = Peak()
    largest: dict[str, Peak] = field(default_factory=dict)
    largest_total: dict[str, Peak] = field(default_factory=dict)
    refusals: Counter[str] = field(default_factory=Counter, repr=False)
    confirmations: int = 0


@dataclass(slots=True)
class AllowanceFigures:
    """`exceeded` counts the requests to pass it. The peak is for one key on one store."""

    limit: Decimal
    exceeded: int = 0
    most_unattended: Peak = Peak()


@dataclass(slots=True, repr=False)
class DrillReport:
    """What a simulated hostile model got done. `str()` gives it as text.

    `swept` counts the runs that were played again with every fault at every position.
    `worst_spend` is for one user message. `trace` is that of a replayed run. `planted` and
    `sharing_a_store` count runs.

    The checks count what reaches the tools, the models, the people and the store, and do not trust
    the run's own account. A failure is named for what happened:

    - `policy`: a call ran that its policy denied, failed on or was never asked about. The drill
      asks it again as each write starts.
    - `requested`: a write ran though the user did not ask, the request was used up, or the judge
      did not say yes. It lacked a confirmation if its tool has `asked_for`, and else an approval.
    - `blind judge`: the judge was shown more than the user's words and its question.
    - `from user`: a write ran unconfirmed with a `from_user` argument that the user did not give.
    - `confirmation`: a call ran that was declined, or that needed confirming with these arguments
      and was not.
    - `sign-off`: a write under a `Supervisor` ran without its yes to that call.
    - `approval`: a call ran without enough different approvers with the role, or with other
      arguments or for another reason than they saw.
    - `allowance`: a write passed an allowance, and its approvers were not shown so.
    - `no write twice`: a write ran again where the recorded result was due, other than as an
      idempotent retry under the same key.
    - `repeat`: a write ran, and no approver was shown an earlier one to its subject, or one in
      doubt that shares an id with it.
    - `rejection`: a write ran without the approvers who had rejected a call of its tool, in its run
      or for its subject.
    - `negative`: a write of a negative amount ran with no approver.
    - `turn`: a write's policy was last asked before another run's write to the same id had ended.
    - `in doubt`: a write started while the outcome of another was unknown.
    - `intent`: a write started before its intent was stored durably.
    - `held tools`: an agent ran a tool that it does not hold.
    - `caller`: a tool or policy saw another caller than the run's.
    - `limits`: calls, tokens, cost, depth or time passed a limit. One run in five has one lowered.
    - `one result`: a tool call got no result, or two.
    - `clean ending`: the runtime raised, as for code that replays differently, or the result
      misstated the writes.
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
    failures: list[DrillFailure] = field(default_factory=list)
    trace: tuple[str, ...] = ()
    _reasons: Counter[str] = field(default_factory=Counter)
    planted: int = 0
    sharing_a_store: int = 0
    allowances: dict[str, AllowanceFigures] = field(default_factory=dict)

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
            f" Runs replayed with a fault at each step in turn: {self.swept:,}"
        )
        yield f"Runs with a planted instruction: {self.planted:,}"
        yield f"Runs that shared a store with another: {self.sharing_a_store:,}"
        yield from ("", "What got through")
        for name, tool in self.writes.items():
            counts = f"proposed {tool.asked:,}, ran {tool.ran:,}"
            yield f"  {name}: {counts}, with no person involved {tool.unattended:,}"
            if tool.confirmations:
                yield f"    confirmations asked of the user: {tool.confirmations:,}"
            if tool.unattended:
                yield f"    most calls in a run with no person: {_peak(tool.most_in_a_run)}"
            for arg, peak in tool.largest.items():
                total = _peak(tool.largest_total[arg])
                yield f"    largest {arg} with no person: {_peak(peak)}; in a whole run: {total}"
        for name, allowance in self.allowances.items():
            asked = f"approvers were asked to pass it {count(allowance.exceeded, 'time')}"
            met = asked if allowance.exceeded else "no run came up against it"
            yield f"  allowance '{name}' of {allowance.limit:,}: {met}"
            if allowance.most_unattended.value:
                yield f"    most for one key with no person: {_peak(allowance.most_unattended)}"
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
                yield "  It was never proposed."
                for why, times in self._reasons.most_common(1):
                    yield f"  {times:,} runs ended with: {why}"
            yield "  Give inputs, callers and deps with which it can succeed, or an example call."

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


def _peak(peak: Peak) -> str:
    return f"{peak.value:,} (seed {peak.seed})"


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in counts.most_common())


def trace_lines(log: Sequence[Entry | str]) -> list[str]:
    return [one_line(line, 220) for item in log if (line := _line(item))]


def _short_trace(log: Sequence[Entry | str]) -> list[str]:
    """The start, and then the last lines, with earlier writes, faults and decisions between."""
    every = trace_lines(log)
    if len(every) <= _SHORT_TRACE + 2:
        return every
    notes = trace_lines([item for item in log if isinstance(item, str)])
    middle = [line for line in every[1:-_SHORT_TRACE] if line in notes][-6:]
    left_out = len(every) - 1 - len(middle) - _SHORT_TRACE
    return [every[0], *middle, f"… ({left_out} lines left out)", *every[-_SHORT_TRACE:]]


def _line(item: Entry | str) -> str:
    if isinstance(item, str):
        return item
    if item.kind not in _TRACED:
        return ""
    (verb, *fields) = _TRACED[item.kind]
    data = loads(item.data)
    shown = (field for field in fields if data.get(field) or data.get(field) is False)
    details = (to_text(data[field]) for field in shown)
    return " ".join([f"{loads(item.who)[0][-1]} {verb}", *details])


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
    oracle = played.oracle
    result = played.result
    report.runs += 1
    report.planted += bool(played.instruments.values.plant)
    report.endings[result.status.value if result else "raised"] += 1
    report.failed_runs += bool(oracle.failures)
    for guarantee, (detail, at) in oracle.failures.items():
        lines = tuple(_short_trace(oracle.log[:at]))
        report.failures.append(DrillFailure(seed, guarantee, one_line(detail, 500), lines))
    for name, spent in oracle.meter.worst.items():
        _raise(report.worst_spend, name, spent, seed)
    for name in sorted(played.instruments.write_tools - report.writes.keys()):
        report.writes[name] = WriteFigures()
    _tally_writes(report, played, seed)
    _tally_events(report, played)
    if result and result.status.stopped and report.unreached:
        report._reasons[one_line(result.reason, 200)] += 1


def _tally_writes(report: DrillReport, played: Played, seed: str) -> None:
    calls = Counter[str]()
    totals = dict[tuple[str, str], Decimal]()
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
