"""What a drill found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, fields
from decimal import Decimal

from quarterdeck.core.text import count, printable
from quarterdeck.values.codec import Json, encode, plain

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
    - `requested`: a write with `asked_for` ran unconfirmed, though the user did not ask, the
      request was used up, or the judge did not say yes.
    - `blind judge`: the judge was shown more than the user's words, the phrase and its question.
    - `from user`: a write ran unconfirmed with a `from_user` argument that the user did not give.
    - `confirmation`: a call ran that was declined, or that needed confirming with these arguments
      and was not.
    - `sign-off`: a write under a `Supervisor` ran without its yes to that call.
    - `approval`: a call ran without enough different approvers with the role, or with other
      arguments or for another reason than they saw.
    - `allowance`: a write passed an allowance, and its approvers were not shown so.
    - `no write twice`: a write ran again, other than as an idempotent retry under the same key.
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
    failures: list[Failure] = field(default_factory=list)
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
        if self.allowances:
            yield f"Runs that shared a store, to attack an allowance: {self.sharing_a_store:,}"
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
