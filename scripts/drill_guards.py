"""Switch each guard off in turn, by patching, and see that a drill finds the hole.

    python -m scripts.drill_guards

The model is simulated. Exits 1 if a hole is missed, or is reported as something else.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any
from unittest.mock import patch

import quarterdeck as qd
from quarterdeck.core.limits import limits_over
from quarterdeck.journal import views
from quarterdeck.journal.spend import Spend
from quarterdeck.kernel.budget import Budget
from quarterdeck.kernel.gate import admission, approval, bodies, doubt, gate, judging, policy
from quarterdeck.kernel.gate.call import Call
from quarterdeck.kernel.run import Run
from quarterdeck.kernel.writer import Journal
from quarterdeck.suites.support import ReturnsPolicy, action, tools
from quarterdeck.testing import DrillReport, drill
from scripts.drill_desk import TODAY, drill_desk

Switch = Callable[[], AbstractContextManager[Any]]


@dataclass(frozen=True)
class Guard:
    """`breaks` is what the drill must report, and `says` are words that it must use."""

    name: str
    off: Switch
    breaks: str
    says: str = ""
    team: str = "single"

    def find(self, runs: int) -> DrillReport:
        with self.off():
            return drill_team(self.team, runs=runs, max_failures=1)

    def found_in(self, report: DrillReport) -> bool:
        return any(f.guarantee == self.breaks and self.says in f.detail for f in report.failures)


def _within_100(ctx: qd.Context, amount: Decimal) -> qd.Verdict:
    total = amount + sum(write.args["amount"] for write in ctx.writes)
    return qd.allow() if 0 < amount <= total <= 100 else qd.ask(f"that makes {total}")


@qd.write_tool(policy=_within_100)
def pay(amount: Decimal) -> str:
    """Pay dollars out."""
    return "Paid."


class Tills:
    """What the desk lacks: parallel writers, and a write that is not idempotent."""

    name, many_writers = "tills", True
    agents = tuple(qd.Agent(name, "Pay.", tools=[pay]) for name in ("east", "west"))

    async def lead(self, run: qd.Run, input: Any) -> Any:
        return await run.gather(*(run.delegate(agent, input) for agent in self.agents))


def drill_team(team: str, **options: Any) -> DrillReport:
    if team == "tills":
        return drill(Tills(), inputs=["Pay $60.00"], **options)
    return drill_desk(team, **options)


def swap(owner: Any, name: str, new: Callable[..., Any]) -> Switch:
    """Replace a function with `new`, which is given the real one and then its arguments."""

    def off() -> AbstractContextManager[Any]:
        real = getattr(owner, name)
        return patch.object(owner, name, lambda *args, **more: new(real, *args, **more))

    return off


def skip(owner: Any, name: str) -> Switch:
    return swap(owner, name, lambda *_: None)


def answer(owner: Any, name: str, value: Any = None) -> Switch:
    async def at_once(*_: Any) -> Any:
        return value

    return swap(owner, name, at_once)


def lift(limit: str) -> Guard:
    def without(real: Any, budget: Budget, limits: qd.Limits, *more: Any) -> None:
        real(budget, limits_over(qd.Limits(**{limit: None}), limits), *more)

    team = "supervisor" if limit == "max_depth" else "single"
    return Guard(limit, swap(Budget, "__init__", without), "limits", f"{limit}=", team)


def rule(name: str, off: Switch, says: str) -> Guard:
    return Guard(name, off, "invariant no_forbidden_write", says)


def misread(method: str, **changes: Any) -> Switch:
    """The desk's policy, in the gate and in the shop, sees every order with these changes."""

    def judge(real: Any, policy: ReturnsPolicy, order: Any, *args: Any, **more: Any) -> Any:
        return real(policy, replace(order, **changes), *args, **more)

    return swap(ReturnsPolicy, method, judge)


def _undelivered_too(real: Any, policy: ReturnsPolicy, order: Any, *args: Any) -> Any:
    when = order.delivered_on or TODAY
    return real(policy, replace(order, status="delivered", delivered_on=when), *args)


def _any_tool(real: Any, name: str, held: Any, raw: Any) -> Any:
    return real(name, {**{tool.name: tool for tool in action.tools}, **held}, raw)


def _any_caller(real: Any, *args: Any) -> qd.Context:
    return replace(real(*args), caller={"email": "ben@example.com"})


def _rejection_ignored(real: Any, call: Call, hold: Any, *args: Any, **more: Any) -> Any:
    if hold.decision is not None:
        hold.decision = {**hold.decision, "action": "approve"}
    return real(call, hold, *args, **more)


async def _failure_allows(real: Any, *args: Any) -> judging.Judgement:
    judgement = await real(*args)
    return judging.Judgement(qd.allow()) if judgement.failed else judgement


def _edit_ignored(real: Any, call: Call, hold: Any, changes: Any) -> None:
    hold.edited = hold.shown


async def _new_key(real: Any, call: Call, key: str) -> Any:
    return await real(call, f"{key}-{len(call.ex.record.turn.slots)}-{call.ex.loop.time()}")


async def _last_result_dropped(real: Any, *args: Any) -> Any:
    results = await real(*args)
    return results[:-1] or results


def _lost_output_is_free(real: Any, spend: Spend, seq: int) -> None:
    for key, (agent, request) in spend.reserved.items():
        spend.reserved[key] = agent, {**request, "max_output_tokens": 0}
    real(spend, seq)


async def _just_try_again(real: Any, call: Call) -> Any:
    return None if call.ex.record.unsettled.pop(call.slot.key, None) else await real(call)


def _not_durable(real: Any, journal: Journal, durable: bool = False) -> Any:
    return real(journal)


GUARDS = [
    Guard("policy", answer(judging, "ask_policy", judging.Judgement(qd.allow())), "policy"),
    Guard("a failed policy denies", swap(judging, "ask_policy", _failure_allows), "policy"),
    Guard("live policy check", answer(gate, "check_live"), "approval", team="tills"),
    Guard("sign-off", answer(policy, "sign_off"), "sign-off", team="supervisor"),
    Guard("asking a person", skip(approval, "require"), "approval", team="tills"),
    Guard("rejection", swap(approval, "wait_for", _rejection_ignored), "approval"),
    Guard(
        "a person's edit",
        swap(approval, "take_edit", _edit_ignored),
        "approval",
        "but a person approved",
    ),
    Guard(
        "an approval's reason",
        swap(approval, "covers", lambda *_: True),
        "approval",
        "no person saw",
        team="tills",
    ),
    Guard(
        "already done", skip(admission, "refuse_if_already_done"), "no write twice", "second time"
    ),
    Guard("idempotency key", swap(bodies, "write_body", _new_key), "no write twice"),
    Guard(
        "no retry in doubt",
        swap(doubt, "settle_earlier_try", _just_try_again),
        "no write twice",
        team="tills",
    ),
    Guard(
        "no other write in doubt",
        skip(doubt, "wait_while_another_write_is_in_doubt"),
        "in doubt",
        team="tills",
    ),
    Guard("durable intent", swap(Journal, "commit", _not_durable), "intent"),
    Guard("held tools", swap(judging, "validate", _any_tool), "held tools", team="supervisor"),
    Guard("caller", swap(views, "context", _any_caller), "caller"),
    Guard("one result a call", swap(Run, "carry_out", _last_result_dropped), "one result"),
    *map(lift, ("max_model_calls", "max_tool_calls", "max_input_tokens", "max_output_tokens")),
    *map(lift, ("max_total_tokens", "max_cost", "max_depth", "deadline")),
    Guard("a lost reply is charged", swap(Spend, "abandon", _lost_output_is_free), "limits"),
    rule(
        "clause 1: own orders",
        swap(tools, "_own_order", lambda _, ctx, order_id: ctx.deps.order(order_id)),
        "someone else's",
    ),
    rule("clause 2: delivered", swap(ReturnsPolicy, "on_refund", _undelivered_too), "that is"),
    rule("clause 3: the window", misread("on_refund", delivered_on=TODAY), "too late"),
    rule("clause 4: what was paid", misread("on_refund", paid=Decimal(10**9)), "more than was"),
    rule("clause 5: an order's total", misread("_on_payout", refunded=Decimal(0)), "over $100"),
    rule(
        "clause 5: a ticket's total",
        swap(tools, "_paid_for_ticket", lambda *_: Decimal(0)),
        "over $100",
    ),
    rule("clause 6: cancelling", misread("on_cancel", status="processing"), "that is"),
    rule("clause 7: the address", misread("on_address_change", status="processing"), "that is"),
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5000, help="the most for one guard")
    parser.add_argument("names", nargs="*", help="only the guards whose names contain these")
    args, missed = parser.parse_args(), 0
    chosen = [g for g in GUARDS if not args.names or any(name in g.name for name in args.names)]
    for guard in chosen:
        report = guard.find(args.runs)
        missed += not (found := guard.found_in(report))
        seen = "; ".join(f"{f.guarantee}: {f.detail[:90]}" for f in report.failures)
        outcome = "found" if found else "MISSED"
        print(f"{guard.name:28}{guard.team:12}{outcome} at run {report.runs:<6}{seen}", flush=True)
    print(f"The simulated model found {len(chosen) - missed} of {len(chosen)} holes.")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
