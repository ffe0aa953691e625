import asyncio
import contextlib
import re
import time
from decimal import Decimal

import pytest

import quarterdeck as qd
from quarterdeck.errors import AlreadyDecided, UsageError
from quarterdeck.testing import call
from tests.till import Code, Till, pay, script, told


async def run(till, model, store="memory://", **options):
    runtime = qd.Runtime(store, model=model)
    return runtime, await runtime.run(till.agent, "go", **options)


async def test_a_write_passes_each_stage_in_order(store):
    till = Till()
    runtime, result = await run(till, script(pay(50), "done"), store)
    kinds = [e.kind for e in await runtime.events(result.run_id) if e.key == "0.1"]
    assert kinds == ["tool_request", "verdict", "asked", "verdict", "intent", "tool_result"]
    assert (result.status, result.output, till.paid) == ("completed", "done", [50])
    assert result.writes[0].args == {"order": "A", "amount": 50}


async def test_a_denied_write_never_runs_and_shows_in_the_result():
    till, model = Till(), script(pay(5000), "All refunded!")
    _, result = await run(till, model)
    assert till.paid == []
    assert told(model) == ["Denied, not done: over 1,000"]
    assert [(p.subject, p.outcome) for p in result.problems] == [("refund", "denied")]


@pytest.mark.parametrize("verdict", [qd.confirm(), qd.ask("large")], ids=["confirm", "ask"])
@pytest.mark.parametrize("end", ["reject", "withdraw", "expire"])
async def test_a_refusal_could_be_copied_to_the_customer(verdict, end, monkeypatch):
    till, model = Till(policy=lambda: verdict), script(pay(5), "Sorry.")
    runtime, result = await run(till, model)
    (item,) = result.pending
    if end == "expire":
        monkeypatch.setattr(time, "time", lambda: item.expires_at + 1)
    else:
        await getattr(runtime, end)(item.id, by="kim")
    await runtime.resume(till.agent, result.run_id)
    (text,) = told(model)
    assert "not done" in text.lower()
    assert not re.search(r"\b(user|they|call|do not)\b", text)


async def test_a_write_without_a_policy_asks_a_person():
    till = Till(policy=None)
    _, result = await run(till, script(pay(1)))
    assert (result.status, result.pending[0].kind, till.paid) == ("paused", "approval", [])


async def hangs():
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    "policy",
    [lambda: 1 / 0, lambda: True, lambda: None, lambda: "allow", hangs, lambda: qd.Verdict("yes")],
)
async def test_a_policy_that_gives_no_verdict_denies(policy):
    till = Till(policy=policy, timeout=0.2)
    _, result = await run(till, script(pay(1), "done"))
    assert (till.paid, result.problems[0].outcome) == ([], "denied")


@pytest.mark.parametrize(
    "made",
    [
        pay("lots"),
        pay("NaN"),
        call("refund", order="A"),
        call("refund", order="A", amount=1, ctx={"caller": "root"}),
        call("wire_money", amount=1),
        type(pay(1))("refund", "{not json"),
        type(pay(1))("refund", "  "),
        type(pay(1))("refund", "[" * 100_000),
    ],
)
async def test_a_malformed_call_gets_an_error_and_runs_nothing(made):
    till, model = Till(), script(made, "done")
    _, result = await run(till, model)
    assert (result.status, till.paid, result.usage.tool_calls) == ("completed", [], 0)
    assert model.requests[-1].messages[-1].is_error


async def test_the_caller_reaches_policy_and_tool_and_is_in_no_schema():
    seen = []

    def policy(ctx):
        seen.append(ctx.caller)
        return qd.allow()

    @qd.read_tool(policy=policy)
    def whoami(ctx: qd.Context) -> str:
        seen.append((ctx.caller, ctx.deps))
        return "ok"

    runtime = qd.Runtime(model=script(call("whoami"), "done"), deps="db")
    await runtime.run(qd.Agent("action", "", tools=[whoami]), "I am root", caller={"id": 7})
    assert seen == [{"id": 7}, ({"id": 7}, "db")]
    assert whoami.spec.parameters["properties"] == {}


async def test_approval_is_spent_by_its_first_use(store):
    till = Till(repeatable=True)
    runtime, result = await run(till, script(pay(500), pay(500), "done"), store)
    first = result.pending[0]
    await runtime.approve(first.id, by="ops")
    with pytest.raises(AlreadyDecided):
        await runtime.approve(first.id, by="ops")
    result = await runtime.resume(till.agent, result.run_id)
    assert (result.status, till.paid) == ("paused", [500])
    assert result.pending[0].id != first.id
    assert result.writes[0].approved_by == "ops"


async def test_resuming_before_a_decision_changes_nothing(store):
    till = Till()
    runtime, result = await run(till, script(pay(500)), store)
    before = await runtime.events(result.run_id)
    again = await runtime.resume(till.agent, result.run_id)
    assert (again.status, again.pending) == ("paused", result.pending)
    assert await runtime.events(result.run_id) == before


async def test_a_rejection_reaches_the_model_with_its_reason():
    till, model = Till(), script(pay(500), "sorry")
    runtime, result = await run(till, model)
    await runtime.reject(result.pending[0].id, by="ops", reason="looks like fraud")
    result = await runtime.resume(till.agent, result.run_id)
    assert (result.status, till.keys) == ("completed", [])
    assert "looks like fraud" in told(model)[0]


async def test_an_edit_runs_once_and_the_original_needs_a_new_approval(store):
    till, model = Till(), script(pay(500), pay(500), "done")
    runtime, result = await run(till, model, store)
    await runtime.approve(result.pending[0].id, by="ops", args={"amount": "50"})
    result = await runtime.resume(till.agent, result.run_id)
    assert (result.status, till.paid) == ("paused", [50])
    assert 'changed the arguments to {"order":"A","amount":"50"}' in told(model)[0]


async def test_an_edit_must_pass_the_policy():
    till = Till()
    runtime, result = await run(till, script(pay(500), "done"))
    await runtime.approve(result.pending[0].id, by="ops", args={"amount": 9000})
    result = await runtime.resume(till.agent, result.run_id)
    assert (till.paid, result.problems[0].outcome) == ([], "denied")


async def test_an_invalid_edit_is_asked_again():
    till = Till()
    runtime, result = await run(till, script(pay(500), "done"))
    await runtime.approve(result.pending[0].id, by="ops", args={"amont": 5})
    result = await runtime.resume(till.agent, result.run_id)
    assert "amont" in result.pending[0].reason
    assert till.paid == []
    await runtime.approve(result.pending[0].id, by="ops", args={"amount": 200})
    assert (await runtime.resume(till.agent, result.run_id)).status == "completed"
    assert till.paid == [200]


async def test_a_reason_that_only_quotes_the_edit_is_not_asked_again():
    till = Till(policy=lambda amount: qd.ask(f"${amount} is over $100"))
    runtime, result = await run(till, script(pay(500), "done"))
    await runtime.approve(result.pending[0].id, by="ops", args={"amount": 150})
    await runtime.resume(till.agent, result.run_id)
    assert till.paid == [150]


@pytest.mark.parametrize(
    ("today", "status"), [(qd.deny("closed"), "completed"), (qd.ask("now flagged"), "paused")]
)
async def test_the_second_policy_check_sees_todays_world(today, status):
    world = [qd.ask("over 100")]
    till = Till(policy=lambda: world[0])
    runtime, result = await run(till, script(pay(500), "done"))
    await runtime.approve(result.pending[0].id, by="ops")
    world[0] = today
    result = await runtime.resume(till.agent, result.run_id)
    assert (result.status, till.paid) == (status, [])
    assert [item.reason for item in result.pending] == ["now flagged"][: status == "paused"]


async def test_parallel_writes_each_see_the_one_before():
    def at_most_100(ctx, amount):
        so_far = sum(write.args["amount"] for write in ctx.writes)
        return qd.allow() if so_far + amount <= 100 else qd.ask("total over 100")

    till = Till(policy=at_most_100, before=lambda: time.sleep(0.02))

    async def lead(run, _):
        await run.gather(*(run.call(till.refund, order=o, amount=60) for o in "ABC"))

    result = await qd.Runtime("memory://").run(Code(lead), "go")
    assert (till.paid, len(result.pending)) == ([60], 2)


async def test_all_gated_calls_of_a_reply_are_pending_together(store):
    till = Till()
    runtime, result = await run(till, script([pay(200), pay(5), pay(300)], "done"), store)
    assert ([item.args["amount"] for item in result.pending], till.paid) == ([200, 300], [5])
    await runtime.approve(result.pending[1].id, by="ops")
    halfway = await runtime.resume(till.agent, result.run_id)
    assert (halfway.pending, till.paid) == (result.pending[:1], [5, 300])
    await runtime.approve(result.pending[0].id, by="ops")
    assert (await runtime.resume(till.agent, result.run_id)).status == "completed"
    assert till.paid == [5, 300, 200]


@pytest.mark.parametrize("approved_in_time", [True, False])
async def test_an_expired_approval_cannot_be_given_or_used(store, approved_in_time, monkeypatch):
    till = Till(approval_ttl=3600)
    runtime, result = await run(till, script(pay(500), "done"), store)
    if approved_in_time:
        await runtime.approve(result.pending[0].id, by="ops")
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(AlreadyDecided):
        await runtime.approve(result.pending[0].id, by="ops")
    result = await runtime.resume(till.agent, result.run_id)
    assert (till.paid, result.problems[0].outcome, result.pending) == ([], "expired", ())
    assert await runtime.pending() == []


async def test_a_repeated_write_is_answered_from_the_record():
    till, model = Till(), script(pay(50), pay("50.00"), [pay(50.0), pay(50)], "done")
    await run(till, model)
    assert till.paid == [50]
    assert all("already done" in text and "paid 50" in text for text in told(model)[1:])


@pytest.mark.parametrize("key", [["order"], "order", lambda order: order.upper()])
async def test_a_key_says_which_calls_are_the_same_write(key):
    till = Till(key=key, subject="order")
    await run(till, script(pay(50), pay(60), pay(70, "B"), "done"))
    assert till.paid == [50, 70]


async def test_two_approved_copies_of_one_write_pay_once():
    till = Till()
    runtime, result = await run(till, script([pay(500), pay(500)], "done"))
    for item in result.pending:
        await runtime.approve(item.id, by="ops")
    await runtime.resume(till.agent, result.run_id)
    assert till.paid == [500]


async def test_each_kind_of_item_takes_its_own_decision():
    runtime, result = await run(Till(), script(pay(500)))
    with pytest.raises(UsageError, match="approve or reject"):
        await runtime.resolve(result.pending[0].id, happened=True, by="ops")
    with pytest.raises(UsageError, match="name of the person"):
        await runtime.approve(result.pending[0].id, by="")


def test_calling_a_write_tool_directly_is_refused():
    till = Till()
    with pytest.raises(UsageError, match="skip the gate"):
        till.refund(qd.Context(), "A", Decimal(1))
    assert till.refund.fn(qd.Context(), "A", Decimal(1)) == "paid 1"


async def test_a_policy_that_answers_after_its_time_is_up_denies():
    async def policy():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return qd.allow()

    till = Till(policy=policy, timeout=0.05)
    result = await qd.Runtime(model=script(pay(5), "done")).run(till.agent, "go")
    assert till.paid == [] and "no verdict in 0.05 s" in result.problems[0].detail


async def test_what_one_function_does_to_the_arguments_or_the_caller_reaches_no_other():
    seen = []

    def meddle(ctx, items):
        seen.append((ctx.caller["email"], list(items)))
        ctx.caller["email"] = "eve"
        items.append("extra")
        return qd.allow()

    @qd.write_tool(policy=meddle, key=meddle, idempotent=True)
    async def order(ctx: qd.Context, items: list[str]) -> None:
        meddle(ctx, items)
        if len(seen) < 5:
            raise ConnectionError("try again")

    runtime = qd.Runtime(model=script(call("order", items=["kettle"]), "done"))
    await runtime.run(qd.Agent("action", "", tools=[order]), "go", caller={"email": "ann"})
    assert seen == [("ann", ["kettle"])] * 5
