import asyncio
from typing import Annotated

import pytest
from pydantic import AfterValidator

import quarterdeck as qd
from quarterdeck.errors import AlreadyDecided, Conflict, NotAllowed, UsageError
from quarterdeck.testing import call
from tests.till import Till, pay, script

FINANCE = {"roles": ["finance"]}


def two_from_finance(amount):
    return qd.ask(f"{amount} is large", role="finance", approvals=2)


async def waiting(store="memory://", policy=two_from_finance):
    till, runtime = Till(policy=policy), qd.Runtime(store, model=script(pay(5000), "done"))
    result = await runtime.run(till.agent, "go", run_id="r")
    return till, runtime, result.pending[0]


async def test_two_different_people_with_the_role_must_approve(store):
    till, runtime, item = await waiting(store)
    with pytest.raises(NotAllowed, match="role 'finance'"):
        await runtime.approve(item.id, by="ann", roles="financed")
    await runtime.approve(item.id, by="maria", **FINANCE)
    with pytest.raises(Conflict, match="1 other approver"):
        await runtime.approve(item.id, by=" Maria", **FINANCE)
    halfway = await runtime.resume(till.agent, "r")
    assert (till.paid, halfway.pending[0].approved_by) == ([], ("maria",))
    assert list(halfway.pending) == await runtime.pending()
    await runtime.approve(item.id, by="omar", **FINANCE)
    result = await runtime.resume(till.agent, "r")
    assert (till.paid, result.writes[0].approvers) == ([5000], ("maria", "omar"))
    assert (await runtime.writes())[0].approvers == ("maria", "omar")


async def test_approvers_who_race_are_each_counted_once(store):
    till, runtime, item = await waiting(store)
    tries = (runtime.approve(item.id, by=by, **FINANCE) for by in ("a", "a", "b", "c"))
    outcomes = await asyncio.gather(*tries, return_exceptions=True)
    assert sum(not isinstance(each, Conflict) for each in outcomes) == 2
    assert len(set((await runtime.resume(till.agent, "r")).writes[0].approvers)) == 2


async def test_one_rejection_ends_it():
    till, runtime, item = await waiting()
    await runtime.approve(item.id, by="maria", **FINANCE)
    await runtime.reject(item.id, by="omar")
    result = await runtime.resume(till.agent, "r")
    assert (till.paid, result.problems[0].outcome) == ([], "rejected")


@pytest.mark.parametrize("edited", [9000, 5])
async def test_an_edit_starts_the_count_again_and_nobody_approves_it_unseen(store, edited):
    def policy(amount):
        return two_from_finance(amount) if amount > 100 else qd.allow()

    till, runtime, item = await waiting(store, policy)
    await runtime.approve(item.id, by="maria", **FINANCE)
    await runtime.approve(item.id, by="omar", args={"amount": edited}, **FINANCE)
    with pytest.raises(AlreadyDecided):
        await runtime.approve(item.id, by="li", **FINANCE)
    (again,) = (await runtime.resume(till.agent, "r")).pending
    assert (till.paid, again.args["amount"], again.approved_by) == ([], edited, ("omar",))
    await runtime.approve(again.id, by="maria", **FINANCE)
    assert (await runtime.resume(till.agent, "r")).writes[0].approvers == ("omar", "maria")
    assert till.paid == [edited]


@pytest.mark.parametrize("now", [{"role": "risk"}, {"approvals": 2}])
async def test_an_approval_covers_only_the_role_and_count_that_were_shown(now):
    terms = {}
    till, runtime, item = await waiting(policy=lambda: qd.ask("large", **terms))
    await runtime.approve(item.id, by="ann", roles=["risk"])
    terms |= now
    (again,) = (await runtime.resume(till.agent, "r")).pending
    assert (till.paid, again.id != item.id, "Asked again" in again.note) == ([], True, True)


@pytest.mark.parametrize("terms", [{"approvals": 0}, {"approvals": "2"}, {"role": ""}])
def test_bad_terms_are_refused(terms):
    with pytest.raises(UsageError, match="approvals|role"):
        qd.ask("large", **terms)


async def test_a_reason_may_quote_the_edit_in_any_spelling():
    till, runtime, item = await waiting(
        policy=lambda amount: qd.ask(f"${amount:,.2f} is over $100")
    )
    await runtime.approve(item.id, by="ops", args={"amount": 240.5})
    await runtime.resume(till.agent, "r")
    assert till.paid == [240.5]


async def test_an_edit_that_a_validator_converts_is_shown_before_it_runs():
    paid = []

    @qd.write_tool(policy=lambda cents: qd.ask("why") if cents == 500 else qd.allow())
    def send(cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]) -> None:
        paid.append(cents)

    agent = qd.Agent("action", "", tools=[send])
    runtime = qd.Runtime(model=script(call("send", cents=5), "done"))
    result = await runtime.run(agent, "go", run_id="r")
    await runtime.approve(result.pending[0].id, by="ops", args={"cents": 400})
    (again,) = (await runtime.resume(agent, "r")).pending
    assert (paid, again.args) == ([], {"cents": 40000})
    await runtime.approve(again.id, by="ops")
    await runtime.resume(agent, "r")
    assert paid == [40000]


async def test_a_policy_that_fails_for_a_moment_does_not_use_up_an_approval():
    divisor = [1]
    till, runtime, item = await waiting(policy=lambda: qd.ask(f"{1 / divisor[0]}"))
    await runtime.approve(item.id, by="ops")
    divisor[0] = 0
    result = await runtime.resume(till.agent, "r")
    assert (result.status, "ZeroDivisionError" in result.reason, till.paid) == ("failed", True, [])
    divisor[0] = 1
    assert (await runtime.resume(till.agent, "r")).status == "completed"
    assert till.paid == [5000]
