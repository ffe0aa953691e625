"""Allowances, on every store."""

import asyncio
import decimal
from datetime import timedelta
from decimal import Decimal
from typing import Literal

import pytest

import quarterdeck as qd
from quarterdeck.core.store import Overdrawn, Reservation
from quarterdeck.errors import BadTeam, NotAllowed
from quarterdeck.testing import call, drill
from quarterdeck.tools.allowances import Claim
from tests.stores.samples import held, intent, numbers, paying
from tests.till import Till, raising, script

ADA, BEN = {"email": "ada@example.com"}, {"email": "ben@example.com"}


def weekly(limit=250, **terms):
    terms = {"per": timedelta(days=7), "amount": "amount", "key": lambda ctx: ctx.caller} | terms
    return qd.Allowance("weekly", limit, **terms)


async def statuses(runtime, till, *amounts, caller=ADA):
    return [(await runtime.run(till.agent, str(n), caller=caller)).status for n in amounts]


async def approved(runtime, till, result, by="maria", **options):
    await runtime.approve(result.pending[0].id, by=by, **options)
    return await runtime.resume(till.agent, result.run_id)


async def test_concurrent_runs_stop_at_the_limit_and_the_approver_sees_why(store):
    till, runtime = Till(allowances=[weekly(500)], repeatable=True), paying(store)
    results = await asyncio.gather(*(runtime.run(till.agent, "99", caller=ADA) for _ in range(12)))
    waiting = [result for result in results if result.status == "paused"]
    assert (sum(till.paid), len(waiting), len(await runtime.writes())) == (495, 7, 5)
    [shown] = (await runtime.pending())[0].allowances
    assert (shown.name, shown.limit, shown.used, shown.adds) == ("weekly", 500, 495, 99)
    assert "limit is 500, 495 is used, and this adds 99" in waiting[0].pending[0].reason

    assert await statuses(runtime, till, 99, caller=BEN) == ["completed"]
    assert (await approved(runtime, till, waiting[0])).status == "completed"
    assert (await runtime.run(till.agent, "1", caller=ADA)).pending[0].allowances[0].used == 594


async def test_money_is_exact_and_a_negative_amount_frees_nothing(store):
    till, runtime = Till(allowances=[weekly(0.3)], repeatable=True), paying(store)
    with decimal.localcontext(prec=1):
        await approved(runtime, till, await runtime.run(till.agent, "-5", caller=ADA))
        found = await statuses(runtime, till, 0.1, 0.15, 0.05, "1e-25")
    assert (till.paid[0], found) == (-5, ["completed"] * 3 + ["paused"])


def in_currencies():
    allowance = weekly({"USD": 100, "jpy": 15_000}, currency="currency")

    @qd.write_tool(policy=lambda: qd.allow(), allowances=[allowance], repeatable=True)
    def refund(amount: int, currency: Literal["USD", "usd", "JPY", "EUR"]) -> str:
        return "paid"

    return qd.Agent("action", "Pay.", tools=[refund])


async def test_each_currency_has_its_own_limit_and_one_with_none_is_denied(store):
    team = in_currencies()

    async def refund(amount, currency):
        model = script(call("refund", amount=amount, currency=currency), "Done.")
        return await qd.Runtime(store, model=model).run(team, "Refund me.", caller=ADA)

    assert (await refund(15_000, "JPY")).writes and (await refund(60, "USD")).writes
    [shown] = (await refund(60, "usd")).pending[0].allowances
    assert (shown.name, shown.limit, shown.used) == ("weekly in USD", 100, 60)
    [denied] = (await refund(1, "EUR")).problems
    assert "no limit for the currency 'EUR', only for USD, JPY" in denied.detail


def test_a_drill_reports_each_currency_apart():
    examples = [qd.call("refund", amount=60, currency=code) for code in ("USD", "JPY")]
    report = drill(
        in_currencies(), inputs=["Refund 60."], callers=[ADA], examples=examples, runs=30
    )
    report.check()
    assert 0 < report.allowances["weekly in USD"].most_unattended.value <= 100
    assert report.allowances["weekly in JPY"].limit == 15_000


@pytest.mark.parametrize(
    ("limit", "currency", "fix"),
    [
        ({"USD": 1}, None, "name the argument that has it"),
        (1, "currency", "give a limit for each"),
        ({}, "currency", "each currency once"),
        ({"USD": 1, "usd": 2}, "currency", "each currency once"),
        ({"USD": -1}, "currency", "its USD limit must be 0 or more"),
    ],
)
def test_limits_that_do_not_fit_their_currency_are_refused(limit, currency, fix):
    with pytest.raises(BadTeam, match=fix):
        weekly(limit, currency=currency)


async def test_a_write_leaves_the_window_and_is_back_if_the_window_grows(store):
    lease, now = await held(store), (await store.run("r")).lease_until - 60
    ages = {"a": 1000, "b": 3000, "c": 5000}
    await store.add_reservations(
        [Reservation(key, "b", now - age, Decimal(age), True) for key, age in ages.items()]
    )
    for per, used in [(4000, 4000), (2000, 1000), (None, 9000), (500, 0), (4000, 4000)]:
        assert await store.used([Claim("b", Decimal(0), Decimal(0), per)]) == [used]
    claims = [Claim("other", Decimal(1), Decimal(9)), Claim("b", Decimal(2), Decimal(4001), 4000)]
    assert await store.intend(lease, [intent()], claims) == Overdrawn([0, 4000])
    assert (await store.used(claims), await numbers(store)) == ([0, 4000], [0])


async def test_a_write_in_doubt_counts_and_one_that_did_not_happen_does_not(store):
    once = qd.Allowance("one an order", 1, key=lambda order: order)
    till, runtime = (
        Till(raising(qd.NotDone("declined"), OSError()), allowances=[once]),
        paying(store),
    )
    assert await statuses(runtime, till, 5) == ["completed"]
    doubt = await runtime.run(till.agent, "6")
    assert (await runtime.run(till.agent, "7")).pending[0].allowances[0].used == 1

    await runtime.resolve(doubt.pending[0].id, happened=False, by="ops")
    assert await statuses(runtime, till, 8) == ["completed"]
    again = await runtime.resume(till.agent, doubt.run_id)
    assert (again.pending[0].kind, till.paid) == ("approval", [8])
    await approved(runtime, till, again)
    assert (await runtime.run(till.agent, "9")).pending[0].allowances[0].used == 2
    outcomes = [(w.args["amount"], w.outcome, w.approvers) for w in await runtime.writes()]
    assert outcomes == [(5, "not_done", ()), (6, "ok", ("maria",)), (8, "ok", ())]
    assert len(await runtime.writes(approved_by="maria")) == 1


async def test_neither_pruning_nor_erasure_nor_a_move_resets_one(store, tmp_path):
    till = Till(allowances=[weekly(100)], repeatable=True)
    runtime, moved = paying(store), paying("memory://")
    await statuses(runtime, till, 60)
    await runtime.prune(0)
    await statuses(runtime, till, 30)
    await runtime.erase(ADA)
    await runtime.export_runs(tmp_path / "all.jsonl")
    for each in (moved, moved, runtime):
        await each.import_runs(tmp_path / "all.jsonl", take_over=True)
        assert (await each.run(till.agent, "11", caller=ADA)).pending[0].allowances[0].used == 90


async def test_one_approval_covers_the_policy_and_the_allowances_that_it_showed():
    till, runtime = Till(allowances=[weekly(role="finance")]), paying()
    result = await runtime.run(till.agent, "300", caller=ADA)
    assert result.pending[0].reason.startswith("over 100; over the allowance 'weekly'")
    with pytest.raises(NotAllowed):
        await approved(runtime, till, result)
    assert (await approved(runtime, till, result, roles=["finance"])).status == "completed"


async def test_an_allowance_that_was_not_shown_needs_a_new_approval():
    till, runtime = Till(allowances=[weekly()]), paying()
    result = await runtime.run(till.agent, "200", caller=ADA)
    await statuses(runtime, till, 100)
    again = await approved(runtime, till, result)
    assert (result.pending[0].allowances, again.pending[0].allowances[0].used) == ((), 100)
    done = await approved(runtime, till, again, by="omar")
    assert (done.writes[0].approvers, till.paid) == (("maria", "omar"), [100, 200])


async def test_allowances_with_different_roles_are_asked_for_in_turn():
    risk = qd.Allowance("daily", 0, role="risk", approvals=2)
    till, runtime = Till(allowances=[weekly(1, role="finance"), risk]), paying()
    result = await runtime.run(till.agent, "5", caller=ADA)
    for by, role in [("maria", "finance"), ("omar", "risk"), ("li", "risk")]:
        assert (result.pending[0].role, till.paid) == (role, [])
        result = await approved(runtime, till, result, by, roles=[role])
    assert (await runtime.writes())[0].approvers == ("maria", "omar", "li")


@pytest.mark.parametrize(
    ("edit", "status"),
    [({"amount": 40}, "completed"), ({"amount": 60}, "paused"), ({"order": "B"}, "paused")],
)
async def test_an_edit_is_covered_only_if_it_takes_no_more_from_the_same_key(edit, status):
    till, runtime = Till(allowances=[weekly(10, key="order")]), paying()
    result = await runtime.run(till.agent, "50")
    assert (await approved(runtime, till, result, args=edit)).status == status


async def test_an_invalid_edit_is_asked_again_with_the_allowance():
    till, runtime = Till(allowances=[weekly(10)]), paying()
    result = await approved(
        runtime, till, await runtime.run(till.agent, "50"), args={"amount": "x"}
    )
    assert (await approved(runtime, till, result)).status == "completed"


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"amount": lambda: None}, "its amount is missing"),
        ({"amount": "order"}, "its amount, 'A', is not a number"),
        ({"amount": lambda: True}, "True, is not a number"),
        ({"amount": lambda: float("nan")}, "nan, is not a number"),
        ({"amount": lambda: Decimal("1e999999")}, "over 30 digits"),
        ({"key": lambda ctx: ctx.caller["id"]}, "its key function failed: KeyError: 'id'"),
        ({"key": lambda: object()}, "its key is of type object"),
    ],
)
async def test_an_amount_or_a_key_that_cannot_be_had_lets_no_write_through(terms, cause):
    till = Till(allowances=[weekly(**terms)])
    for amount in ("5", "500"):
        result = await paying().run(till.agent, amount, caller=ADA)
        assert (till.paid, result.pending) == ([], ())
        assert "'weekly'" in result.problems[0].detail and cause in result.problems[0].detail


async def test_a_key_that_fails_after_an_approval_does_not_spend_it():
    faults = []
    till, runtime = Till(allowances=[weekly(1, key=lambda: faults and faults.pop()[0])]), paying()
    result = await runtime.run(till.agent, "5")
    faults.append(None)
    assert (await approved(runtime, till, result)).status == "failed"
    assert (await runtime.resume(till.agent, result.run_id)).status == "completed"


@pytest.mark.parametrize(
    "terms",
    [
        {"limit": -1}, {"limit": "lots"}, {"per": 0}, {"per": "7d"}, {"amount": 5},
        {"amount": "price"}, {"key": lambda customer: customer}, {"approvals": 0},
    ],
)  # fmt: skip
def test_bad_terms_are_refused_when_the_tool_is_made(terms):
    with pytest.raises(BadTeam, match=f"'weekly'|^{next(iter(terms))} must be"):
        Till(allowances=[weekly(**terms)])


async def test_one_name_with_two_sets_of_terms_is_refused():
    small, large = Till(allowances=[weekly(5)]), Till(allowances=[weekly(50)], name="credit")
    differ = r"named 'weekly' and have different terms \(limit: 5 and 50\)"
    with pytest.raises(BadTeam, match=differ):
        Till(allowances=[weekly(5), weekly(50)])
    with pytest.raises(BadTeam, match=differ):
        await paying().run(qd.Agent("action", "Pay.", tools=[small.refund, large.refund]), "1")
    runtime, other = paying(), Till(allowances=[weekly(50)])
    await runtime.run(small.agent, "1")
    result = await runtime.run(other.agent, "9")
    assert (result.status, "different terms" in result.reason, other.paid) == ("failed", True, [])
