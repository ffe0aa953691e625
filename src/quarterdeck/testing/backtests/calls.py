"""One recorded write, and what the gate would have made of it."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from typing import Literal, NamedTuple

from quarterdeck.core.chat_logs import Rejected
from quarterdeck.core.results import EarlierWrite
from quarterdeck.core.store import RECENT
from quarterdeck.gate import rules
from quarterdeck.gate.allowances import Draw, overdrafts
from quarterdeck.gate.rules import Approval, Confirmation, Facts, Precedent
from quarterdeck.tools.allowances import EXACT, Allowance, Claim, check_terms
from quarterdeck.tools.context import Arguments
from quarterdeck.values.codec import Json, encode, plain

Action = Literal["allow", "confirm", "ask", "deny", "invalid"]
ACTIONS: tuple[Action, ...] = ("allow", "confirm", "ask", "deny", "invalid")
"""From the loosest to the strictest."""


@dataclass(frozen=True, slots=True)
class BacktestCall:
    """A write in a past conversation, of which it is write `number`, counting from 1.

    `action` is the most that it would have met. With `confirm`, the user would be asked, and with
    `approvals`, so many people with the `role`. `failed` marks a verdict that stands in for one
    that a policy, key function or judge did not give. `recorded` is what the log says came of the
    call, `time` is in Unix seconds, and `wanted` is its label.
    """

    conversation: str
    number: int
    tool: str
    args: Arguments
    action: Action
    reason: str = ""
    confirm: bool = False
    role: str | None = None
    approvals: int = 0
    failed: bool = False
    recorded: Literal["ok", "failed", "unknown"] = "unknown"
    time: float | None = None
    where: str = ""
    wanted: bool | None = None


def call_json(call: BacktestCall) -> dict[str, Json]:
    data = {each.name: getattr(call, each.name) for each in fields(call)}
    return data | {"args": plain(encode(dict(call.args)))}


def judged(call: BacktestCall, facts: Facts) -> BacktestCall:
    """The call, with all that the gate's rules say it needs. `role` is its first approval's."""
    call = replace(call, reason=facts.verdict.reason)
    # Reports count calls by their reason, so a repeat's names one write, and no arguments.
    latest = [Precedent(key, replace(shown, args=None)) for key, shown in facts.precedents[:1]]
    needs = rules.needs(replace(facts, precedents=latest))
    if needs and isinstance(first := needs[0], Confirmation):
        reason = _why_confirmed(first, facts)
        failed = first.cause == "no_judge"
        call = replace(call, action="confirm", reason=reason, confirm=True, failed=failed)
    if approvals := [need for need in needs if isinstance(need, Approval)]:
        reason = "; ".join(need.reason for need in approvals)
        count = sum(need.approvals for need in approvals)
        call = replace(call, action="ask", reason=reason, role=approvals[0].role, approvals=count)
        call = replace(call, failed="error" in (facts.call.asked or ()))
    return call


def _why_confirmed(need: Confirmation, facts: Facts) -> str:
    asked = facts.call.asked
    if asked is not None and need.cause in ("not_asked", "no_judge"):
        if "error" in asked:
            return f"the judge failed: {asked['error']}"
        return f"the user did not ask {asked['phrase']}"
    return {
        "not_given": f"the user did not give {', '.join(facts.not_given)}",
        "another_waits": "another call of this tool was waiting",
        "declined": "the user had declined a call of this tool",
        "overtaken": "the user had written again",
    }.get(need.cause, facts.verdict.reason or "the policy wants it confirmed")


class Entered(NamedTuple):
    """A call as its own conversation left it. `counts_writes` if a repeat of it needs approval.

    An accepted write counts for allowances and repeats while it is open, however it then ends.
    """

    facts: Facts
    drawn: Sequence[Draw]
    subjects: Sequence[str]
    counts_writes: bool
    open_until: float


class Drawings:
    """What conversations share: allowances and subjects, in the order in which writes were made.

    A log need not be in order of time, so nothing is settled until all of it has been read.
    """

    def __init__(self) -> None:
        self.untimed = 0
        self._entered: dict[tuple[str, int], Entered] = {}
        self._known: dict[str, Allowance] = {}
        self._rejected_in: dict[tuple[str, str], list[Rejected]] = {}  # by conversation and tool
        self._rejected_for: dict[str, list[Rejected]] = {}  # by subject

    def add(self, call: BacktestCall, entered: Entered) -> None:
        drawn = entered.drawn
        for each in drawn:
            check_terms(each.allowance, self._known)
        placed = [each for each in drawn if call.time is not None or each.claim.per is None]
        self.untimed += len(placed) < len(drawn)
        subjects = () if call.time is None else entered.subjects
        if placed or subjects:
            entered = entered._replace(drawn=placed, subjects=subjects)
            self._entered[call.conversation, call.number] = entered

    def reject(self, call: BacktestCall, subjects: Sequence[str], no: Rejected) -> None:
        self._rejected_in.setdefault((call.conversation, call.tool), []).append(no)
        for subject in subjects:
            self._rejected_for.setdefault(subject, []).append(no)

    def settled(self, calls: Sequence[BacktestCall]) -> list[BacktestCall]:
        """The calls, with the approvals that allowances, others' writes and rejections add."""
        settled = list(calls)
        buckets: defaultdict[str, _Bucket] = defaultdict(_Bucket)
        made: defaultdict[str, list[_Made]] = defaultdict(list)  # by subject
        for place, call in sorted(enumerate(calls), key=lambda pair: pair[1].time or 0):
            if (call.conversation, call.number) not in self._entered:
                continue
            entered = self._entered[call.conversation, call.number]
            facts, drawn, subjects, counts_writes, open_until = entered
            now = call.time or 0
            over = overdrafts(drawn, [buckets[c.bucket].used(now) for _, c, _ in drawn])
            earlier = {
                f"{other.call.conversation} {other.call.number}": other.as_earlier(now)
                for subject in (subjects if counts_writes else ())
                if (other := _latest(made[subject], now))
                and other.call.conversation != call.conversation
            }
            rejections = self._rejections(call, subjects, now)
            if over or earlier or rejections:
                precedents = [*facts.precedents, *map(Precedent._make, earlier.items())]
                facts = replace(
                    facts, overdrafts=over, precedents=precedents, rejections=rejections
                )
                settled[place] = judged(call, facts)
            freed_at = open_until if call.recorded == "failed" else math.inf
            if freed_at > now:
                for subject in subjects:
                    made[subject].append(_Made(call, open_until))
                for each in drawn:
                    buckets[each.claim.bucket].take(each.claim, now, freed_at)
        return settled

    def _rejections(
        self, call: BacktestCall, subjects: Sequence[str], now: float
    ) -> set[tuple[str | None, int]]:
        own = self._rejected_in.get((call.conversation, call.tool), ())
        alike = (no for subject in subjects for no in self._rejected_for.get(subject, ()))
        recent = (no for no in alike if now - no.time < RECENT)
        return {(no.role, no.approvals) for no in (*own, *recent) if no.time <= now}


class _Made(NamedTuple):
    call: BacktestCall
    open_until: float

    def bears_on_repeats(self, now: float) -> bool:
        is_recent = now - (self.call.time or 0) < RECENT
        return now < self.open_until or (is_recent and self.call.recorded != "failed")

    def as_earlier(self, now: float) -> EarlierWrite:
        call = self.call
        outcome: Literal["ok", "accepted", "in_doubt"] = "in_doubt"
        if now < self.open_until:
            outcome = "accepted"
        elif call.recorded == "ok":
            outcome = "ok"
        return EarlierWrite(call.tool, outcome, call.time or 0, call.conversation, args=None)


def _latest(made: list[_Made], now: float) -> _Made | None:
    """Time only goes forward, so a write that no longer counts is dropped."""
    while made and not made[-1].bears_on_repeats(now):
        made.pop()
    return made[-1] if made else None


class _Bucket:
    def __init__(self) -> None:
        self._taken: list[tuple[float, Decimal]] = []  # a heap, by when each is free again
        self._total = Decimal(0)

    def used(self, now: float) -> Decimal:
        while self._taken and self._taken[0][0] <= now:
            self._total = EXACT.subtract(self._total, heapq.heappop(self._taken)[1])
        return self._total

    def take(self, claim: Claim, now: float, freed_at: float) -> None:
        lapses_at = math.inf if claim.per is None else now + claim.per
        heapq.heappush(self._taken, (min(lapses_at, freed_at), claim.amount))
        self._total = EXACT.add(self._total, claim.amount)
