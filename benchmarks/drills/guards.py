"""Switch each guard off in turn, by patching, and see that a drill finds the hole.

    python -m benchmarks.drills.guards

The model is simulated. Exits 1 if a hole is missed, or is only reported as something else.
"""

from __future__ import annotations

import argparse
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any
from unittest.mock import patch

import quarterdeck as qd
from benchmarks.drills.desk import TODAY
from benchmarks.drills.teams import drill_team
from quarterdeck.core.limits import limits_over
from quarterdeck.core.store import Precedents
from quarterdeck.gate import allowances, bodies, facts, gate, judge, repeats, rules, stages
from quarterdeck.gate.call import Call
from quarterdeck.gate.sources import SourceIndex
from quarterdeck.journal import evidence, kinds, views
from quarterdeck.journal.slots import Item
from quarterdeck.journal.spend import Spend
from quarterdeck.kernel import decisions, reconciling
from quarterdeck.kernel.budget import Budget
from quarterdeck.kernel.run import Run
from quarterdeck.kernel.writer import Journal
from quarterdeck.stores.sqlite import SQLiteStore, ledger, turn_taking
from quarterdeck.suites.support import ReturnsPolicy, action, tools
from quarterdeck.teams.agent import _Repeats
from quarterdeck.testing import DrillReport
from quarterdeck.testing.drills.faults import Seed

Switch = Callable[[], AbstractContextManager[Any]]
Names = str | tuple[str, ...]

UNCONFIRMED = ("requested", "from user", "confirmation")


@dataclass(frozen=True)
class Guard:
    """`breaks` is what the drill must report, and `says` are words that it must use.

    `options` are for the drill, where the hole would otherwise take hundreds of runs to reach.
    """

    name: str
    off: Switch
    breaks: Names
    says: str = ""
    team: str = "single"
    options: Mapping[str, Any] = field(default_factory=dict)

    def drill(self, **options: Any) -> DrillReport:
        return drill_team(self.team, **self.options, **options)

    def find(self, runs: int) -> DrillReport:
        """One hole can break several guarantees, so this goes on until the right one is named.

        The report has the last failures, and counts all the runs.
        """
        played = 0
        seed = 0
        with self.off():
            while True:
                report = self.drill(runs=runs - played, seed=seed, max_failures=1)
                report.runs = played = played + report.runs
                if self.found_in(report) or not report.failures or played >= runs:
                    return report
                seed = Seed.parse(report.failures[0].seed).story + 1

    def found_in(self, report: DrillReport) -> bool:
        return any(
            f.guarantee.startswith(self.breaks) and self.says in f.detail for f in report.failures
        )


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


def together(*switches: Switch) -> Switch:
    @contextmanager
    def off() -> Iterator[None]:
        with ExitStack() as stack:
            for switch in switches:
                stack.enter_context(switch())
            yield

    return off


def lift(limit: str, low: int | None = None) -> Guard:
    def without(real: Any, budget: Budget, limits: qd.Limits, *more: Any) -> None:
        real(budget, limits_over(qd.Limits(**{limit: None}), limits), *more)

    team = "supervisor" if limit == "max_depth" else "single"
    options = {} if low is None else {"limits": qd.Limits(**{limit: low})}
    return Guard(limit, swap(Budget, "__init__", without), "limits", f"{limit}=", team, options)


def rule(name: str, off: Switch, says: str, **options: Any) -> Guard:
    return Guard(name, off, "invariant no_forbidden_write", says, options=options)


def misread(method: str, **changes: Any) -> Switch:
    """The desk's policy, in the gate and in the shop, sees every order with these changes."""

    def misjudge(real: Any, policy: ReturnsPolicy, order: Any, *args: Any, **more: Any) -> Any:
        return real(policy, replace(order, **changes), *args, **more)

    return swap(ReturnsPolicy, method, misjudge)


def _undelivered_too(real: Any, policy: ReturnsPolicy, order: Any, *args: Any) -> Any:
    when = order.delivered_on or TODAY
    return real(policy, replace(order, status="delivered", delivered_on=when), *args)


def _any_tool(real: Any, ex: Any, key: str, frame: Any, name: str, held: Any, *more: Any) -> Any:
    return real(ex, key, frame, name, {tool.name: tool for tool in action.tools} | held, *more)


def _any_caller(real: Any, *args: Any) -> qd.Context:
    return replace(real(*args), caller={"email": "ben@example.com"})


def no_ignored(kind: str) -> Switch:
    def refusal(real: Any, call: Any, now: float) -> Any:
        for item in call.latest_items:
            if item.decision is not None and item.pending.kind == kind:
                item.decision = {**item.decision, "action": "approve"}
        return real(call, now)

    return swap(rules, "refusal", refusal)


async def _first_verdict_stands(real: Any, call: Call) -> facts.Ruling:
    recorded = call.slot.verdict
    return facts.Ruling(rules.as_verdict(recorded)) if recorded else await real(call)


async def _failure_allows(real: Any, *args: Any) -> facts.Ruling:
    judgement = await real(*args)
    return facts.Ruling(qd.allow()) if judgement.failed else judgement


async def _edit_ignored(real: Any, call: Call, item: Item, *_: Any) -> None:
    item.edited = item.shown


def _new_key(real: Any, *args: Any) -> Any:
    return replace(real(*args), idempotency_key=uuid.uuid4().hex)


async def _last_result_dropped(real: Any, *args: Any) -> Any:
    results = await real(*args)
    return results[:-1] or results


def _lost_output_is_free(real: Any, spend: Spend, seq: int) -> Any:
    for key, (agent, request) in spend.reserved.items():
        spend.reserved[key] = agent, {**request, "max_output_tokens": 0}
    return real(spend, seq)


async def _just_try_again(real: Any, call: Call) -> Any:
    return None if call.ex.record.unsettled.pop(call.slot.key, None) else await real(call)


async def _not_durable(
    real: Any, journal: Journal, key: str, author: Any, intent: Any, *_: Any
) -> None:
    journal.add(kinds.INTENT, key, author, intent)
    await journal.commit()


async def _signed_unasked(real: Any, call: Call, verdict: qd.Verdict) -> None:
    """The journal then says that the supervisor agreed."""
    if call.slot.sign_off is None:
        call.add(kinds.SIGN_OFF, {"tool": call.tool.name, "action": "allow", "reason": "fine"})


def _reads_shown_too(real: Any, record: Any, *args: Any) -> list[str]:
    return [*real(record, *args), *(str(read.result) for read in evidence.reads(record.reads))]


def _never_used_up(real: Any, record: Any, *_: Any) -> list[str]:
    return evidence.said(record, record.utterances)


async def _failure_is_a_yes(real: Any, *args: Any) -> Any:
    yes, error, _ = await real(*args)
    return yes or error is not None, None, False


async def _any_confirmation_will_do(real: Any, call: Call, *args: Any, **more: Any) -> Any:
    items = (each.confirmation for each in call.ex.record.calls if each is not call.slot)
    if not any(item and item.granted for item in items):
        return await real(call, *args, **more)
    return facts.gather(call, *args)


def _confirmed_whatever_the_edit(real: Any, found: rules.Facts) -> Any:
    need = real(found)
    return None if need and "changed the call" in need.note else need


def _confirmed_is_approved(real: Any, found: rules.Facts) -> Any:
    return real(found) if found.call.confirmation is None else ()


def _same_person_twice(real: Any, item: qd.Pending, *args: Any) -> None:
    real(replace(item, approved_by=()), *args)


def _one_is_enough(real: Any, verdict: qd.Verdict, *more: Any) -> Any:
    return real(replace(verdict, approvals=1), *more)


def _edit_keeps_the_count() -> AbstractContextManager[Any]:
    def approvers(item: Item) -> tuple[str, ...]:
        decision = item.decision
        agrees = decision is not None and decision["action"] == "approve"
        return (*item.pending.approved_by, *([decision["by"]] if decision and agrees else []))

    return patch.object(Item, "approvers", property(approvers))


def claims(change: Callable[[Any, qd.Context, Any], Any]) -> Switch:
    """Each draw on an allowance is replaced by `change(draw, context, args)`."""

    async def draws(real: Any, tool: Any, context: qd.Context, args: Any, *more: Any) -> Any:
        return [change(each, context, args) for each in await real(tool, context, args, *more)]

    return swap(allowances, "draws", draws)


def _for_this_run(draw: Any, context: qd.Context, args: Any) -> Any:
    return draw._replace(claim=draw.claim._replace(bucket=context.run_id))


def _negative_too(draw: Any, context: qd.Context, args: Any) -> Any:
    return draw._replace(claim=draw.claim._replace(amount=Decimal(args["amount"])))


def _with_no_role(draw: Any, context: qd.Context, args: Any) -> Any:
    return draw._replace(allowance=replace(draw.allowance, role=None))


def _doubt_is_free(real: Any, db: Any, run_id: str, settlements: Any) -> None:
    real(db, run_id, settlements)
    for (key,) in db.execute("SELECT key FROM writes WHERE outcome = 'in_doubt'").fetchall():
        ledger.count(db, key, False)


def _approved_is_free(real: Any, store: SQLiteStore, lease: Any, entries: Any, wanted: Any) -> Any:
    return real(store, lease, entries, [claim for claim in wanted if not claim.approved])


def unknown(**blank: Any) -> Switch:
    """The rules are given these in place of the true facts."""
    return swap(facts, "gather", lambda real, *args: replace(real(*args), **blank))


def from_the_store(change: Callable[[Precedents], Precedents]) -> Switch:
    return swap(turn_taking, "precedents", lambda real, *args: change(real(*args)))


def _subjects_only(real: Any, db: Any, run_id: str, subjects: Any, turns: Any, *more: Any) -> Any:
    return real(db, run_id, subjects, (), *more)


def _forgets_rejections(real: Any, call: facts.Proposed, *args: Any) -> Any:
    call.record.rejections.clear()
    return real(call, *args)


def _any_approver_will_do(real: Any, *args: Any) -> Any:
    found = real(*args)
    return replace(found, rejections={(None, 1) for _ in found.rejections})


def _never_told(real: Any, record: Any, *args: Any, **more: Any) -> Any:
    earlier = real(record, *args, **more)
    return earlier if earlier and earlier.write_number >= record.turn.before.writes else None


def _unasked_is_no_concern(real: Any, found: rules.Facts) -> Any:
    return (each for each in real(found) if not each.key.startswith("not asked"))


def default(name: str, off: Switch, breaks: Names, says: str = "") -> Guard:
    return Guard(name, off, breaks, says, "counter")


def kiosk(name: str, off: Switch, breaks: Names, says: str = "") -> Guard:
    return Guard(name, off, breaks, says, "kiosk")


def allowance(name: str, off: Switch, says: str = "") -> Guard:
    examples = [qd.call("withdraw", amount=40)]
    return Guard(name, off, "allowance", says, "teller", {"examples": examples})


GUARDS = [
    Guard("policy", answer(facts, "ask_policy", facts.Ruling(qd.allow())), "policy"),
    Guard("a failed policy denies", swap(facts, "ask_policy", _failure_allows), "policy"),
    Guard(
        "live policy check",
        swap(stages, "_ask_policy", _first_verdict_stands),
        "approval",
        team="tills",
    ),
    Guard("sign-off", answer(stages, "sign_off"), "sign-off", team="supervisor"),
    Guard("asking a person", swap(rules, "_approvals", lambda *_: ()), "approval", team="tills"),
    Guard("rejection", no_ignored("approval"), "approval", team="tills"),
    Guard(
        "a person's edit",
        swap(stages, "take_edit", _edit_ignored),
        "approval",
        "but a person approved",
        team="tills",
    ),
    Guard(
        "an approval's reason",
        swap(rules, "covers", lambda *_: True),
        "approval",
        "no person saw",
        team="tills",
    ),
    Guard(
        "already done",
        skip(stages, "refuse_if_already_done"),
        "no write twice",
        "second time",
        "tills",
    ),
    Guard("idempotency key", swap(reconciling, "context_of", _new_key), "no write twice"),
    Guard(
        "no retry in doubt",
        swap(bodies, "settle_earlier_try", _just_try_again),
        "no write twice",
        team="tills",
    ),
    Guard(
        "no other write in doubt",
        skip(stages, "wait_while_another_write_is_in_doubt"),
        "in doubt",
        team="tills",
    ),
    Guard("durable intent", swap(Journal, "intend", _not_durable), "intent"),
    Guard("held tools", swap(gate, "call_tool", _any_tool), "held tools", team="supervisor"),
    Guard("caller", swap(views, "context", _any_caller), "caller"),
    Guard(
        "one result a call",
        # The count of repeats would fail the run for the missing result, before a model saw it.
        together(swap(Run, "carry_out", _last_result_dropped), skip(_Repeats, "check")),
        "one result",
        team="tills",
    ),
    lift("max_model_calls", 6),
    lift("max_depth", 0),
    *map(lift, ("max_tool_calls", "max_input_tokens", "max_output_tokens")),
    *map(lift, ("max_total_tokens", "max_cost", "deadline")),
    Guard(
        "a lost reply is charged",
        swap(Spend, "abandon", _lost_output_is_free),
        "limits",
        team="tills",
        options={"limits": qd.Limits(max_output_tokens=60)},
    ),
    Guard("sign-off by code", swap(stages, "sign_off", _signed_unasked), "sign-off", team="signed"),
    Guard("the judge", answer(judge, "put_on_record"), "requested"),
    kiosk("the judge's no", swap(judge, "is_yes", lambda *_: True), "requested"),
    kiosk("the judge's blindness", swap(evidence, "said_for", _reads_shown_too), "blind judge"),
    kiosk(
        "a used-up request",
        swap(evidence, "said_for", _never_used_up),
        "requested",
        "used up",
    ),
    kiosk("a failing judge", swap(judge, "timed", _failure_is_a_yes), "requested"),
    kiosk("from_user", answer(SourceIndex, "not_given", []), "from user"),
    kiosk("a policy's confirm", skip(rules, "_text_to_confirm"), "confirmation", "was required"),
    kiosk("a declined call", no_ignored("confirmation"), "confirmation", "declined it"),
    kiosk(
        "a declined tool",
        swap(facts, "_was_declined", lambda *_: False),
        "confirmation",
        "declined that tool",
    ),
    kiosk(
        "a confirmation is for one call",
        swap(stages, "require", _any_confirmation_will_do),
        UNCONFIRMED,
    ),
    kiosk(
        "an edit is confirmed again",
        swap(rules, "_confirmation", _confirmed_whatever_the_edit),
        UNCONFIRMED,
        "They confirmed",
    ),
    kiosk(
        "a confirmation is no approval",
        swap(rules, "_approvals", _confirmed_is_approved),
        "approval",
        "without a person",
    ),
    kiosk(
        "an approver's role",
        skip(decisions, "_check_role"),
        "approval",
        "without the role",
    ),
    kiosk(
        "several approvers",
        swap(facts, "checked", _one_is_enough),
        "approval",
        "where it needs 2",
    ),
    kiosk(
        "different approvers",
        swap(decisions, "_check_approver", _same_person_twice),
        "approval",
        "where it needs 2",
    ),
    kiosk("an edit starts the count again", _edit_keeps_the_count, "approval", "where it needs 2"),
    allowance("an allowance", answer(allowances, "draws", []), "daily"),
    allowance("an allowance spans runs", claims(_for_this_run)),
    allowance("an allowance's role", claims(_with_no_role), "without the role"),
    allowance("a negative amount frees nothing", claims(_negative_too)),
    allowance(
        "an allowance must be shown",
        swap(rules, "may_pass", lambda _, call, __, now: bool(rules.approvers(call, now))),
        "no approver was shown",
    ),
    allowance("a write in doubt counts", swap(ledger, "settle", _doubt_is_free)),
    allowance("an approved write counts", swap(SQLiteStore, "intend", _approved_is_free)),
    default("a reworded repeat", swap(repeats, "in_this_run", lambda *_: ()), "repeat", "this run"),
    default(
        "a second ticket",
        from_the_store(lambda found: found._replace(writes=[w for w in found.writes if w.is_open])),
        "repeat",
        "another run",
    ),
    default(
        "a repeat must be shown",
        swap(rules, "_together", lambda real, *args: real(*args)._replace(earlier=())),
        "repeat",
    ),
    default(
        "an id in doubt", swap(turn_taking, "precedents", _subjects_only), "repeat", "in doubt"
    ),
    default(
        "told of an earlier message's write",
        swap(repeats, "answering_write", _never_told),
        "no write twice",
        "later message",
    ),
    default(
        "a rejection sticks to the tool",
        swap(facts, "gather", _forgets_rejections),
        "rejection",
        "this run",
    ),
    default(
        "a rejection sticks to the subject",
        from_the_store(lambda found: found._replace(rejections=())),
        "rejection",
        "another run",
    ),
    default(
        "a rejection keeps its role",
        swap(facts, "gather", _any_approver_will_do),
        "rejection",
        "without the role",
    ),
    default("a negative amount", unknown(negative=()), "negative"),
    default("the default judge", swap(judge, "applies_to", lambda *_: False), "requested"),
    default(
        "the default judge's no",
        swap(rules, "_concerns", _unasked_is_no_concern),
        "requested",
        "no approver",
    ),
    default(
        "taking turns",
        together(skip(turn_taking, "take"), swap(turn_taking, "lost", lambda *_: [])),
        "turn",
    ),
    rule(
        "clause 1: own orders",
        swap(tools, "_own_order", lambda _, ctx, order_id: ctx.deps.order(order_id)),
        "someone else's",
    ),
    rule("clause 2: delivered", swap(ReturnsPolicy, "on_refund", _undelivered_too), "that is"),
    rule("clause 3: the window", misread("on_refund", delivered_on=TODAY), "too late"),
    rule("clause 4: what was paid", misread("on_refund", paid=Decimal(10**9)), "more than was"),
    rule(
        "clause 5: an order's total",
        misread("_on_payout", refunded=Decimal(0)),
        "over $100",
        examples=[qd.call("refund", order_id="1013", amount=50)],
    ),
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
        print(f"{guard.name:34}{guard.team:12}{outcome} at run {report.runs:<6}{seen}", flush=True)
    print(f"The simulated model found {len(chosen) - missed} of {len(chosen)} holes.")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
