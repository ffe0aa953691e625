"""One recorded write, and what the gate would have made of it."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from typing import Literal

from quarterdeck.gate import rules
from quarterdeck.gate.allowances import Draw, overdrafts
from quarterdeck.gate.rules import Approval, Confirmation, Facts
from quarterdeck.tools.allowances import EXACT, Allowance, check_terms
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
    needs = rules.needs(facts)
    if needs and isinstance(first := needs[0], Confirmation):
        reason = _why_confirmed(first, facts)
        failed = first.cause == "no_judge"
        call = replace(call, action="confirm", reason=reason, confirm=True, failed=failed)
    if approvals := [need for need in needs if isinstance(need, Approval)]:
        reason = "; ".join(need.reason for need in approvals)
        count = sum(need.approvals for need in approvals)
        call = replace(call, action="ask", reason=reason, role=approvals[0].role, approvals=count)
    return call


def _why_confirmed(need: Confirmation, facts: Facts) -> str:
    asked = facts.call.asked
    if asked is not None and not asked["yes"]:
        if "error" in asked:
            return f"the judge failed: {asked['error']}"
        return f"the user did not ask {asked['phrase']}"
    return {
        "not_given": f"the user did not give {', '.join(facts.not_given)}",
        "another_waits": "another call of this tool was waiting",
        "declined": "the user had declined a call of this tool",
        "repeat": "a message that had no answer yet had made this write",
        "overtaken": "the user had written again",
    }.get(need.cause, facts.verdict.reason or "the policy wants it confirmed")


class Drawings:
    """Allowances, used up in the order in which the writes were made.

    A log need not be in order of time, so nothing is settled until all of it has been read.
    """

    def __init__(self) -> None:
        self.untimed = 0
        self._drawn: dict[tuple[str, int], tuple[Facts, list[Draw]]] = {}
        self._known: dict[str, Allowance] = {}

    def add(self, call: BacktestCall, facts: Facts, drawn: Sequence[Draw]) -> None:
        for each in drawn:
            check_terms(each.allowance, self._known)
        placed = [each for each in drawn if call.time is not None or each.claim.per is None]
        self.untimed += len(placed) < len(drawn)
        if placed:
            self._drawn[call.conversation, call.number] = facts, placed

    def settled(self, calls: Sequence[BacktestCall]) -> list[BacktestCall]:
        """The calls, of which those that would pass an allowance now need an approval."""
        settled = list(calls)
        buckets: defaultdict[str, _Bucket] = defaultdict(_Bucket)
        for place, call in sorted(enumerate(calls), key=lambda pair: pair[1].time or 0):
            if (call.conversation, call.number) not in self._drawn:
                continue
            facts, drawn = self._drawn[call.conversation, call.number]
            now = call.time or 0
            used = [buckets[claim.bucket].used(claim.per, now) for _, claim in drawn]
            if over := overdrafts(drawn, used):
                settled[place] = judged(call, replace(facts, overdrafts=over))
            for _, claim in drawn if call.recorded != "failed" else ():
                buckets[claim.bucket].take(claim.amount, now)
        return settled


class _Bucket:
    def __init__(self) -> None:
        self._taken: deque[tuple[float, Decimal]] = deque()
        self._total = Decimal(0)

    def used(self, per: float | None, now: float) -> Decimal:
        while per is not None and self._taken and self._taken[0][0] <= now - per:
            self._total = EXACT.subtract(self._total, self._taken.popleft()[1])
        return self._total

    def take(self, amount: Decimal, now: float) -> None:
        self._taken.append((now, amount))
        self._total = EXACT.add(self._total, amount)
