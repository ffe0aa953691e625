import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import quarterdeck as qd
from quarterdeck.errors import Conflict, NotFound
from quarterdeck.testing import ScriptedModel, asked
from tests.kernel.conftest import on_disk  # noqa: F401
from tests.services import store_url
from tests.till import Till, raising

KIM = {"email": "kim@example.com"}


def agreeing(store="memory://", **options):
    """A runtime whose judge finds that the user asked."""
    return qd.Runtime(store, model=ScriptedModel({}), **options)


async def opened(till, runtime=None, said="Refund it.", **options):
    runtime = runtime or agreeing()
    async with runtime.guard([till.refund], run_id="chat", caller=KIM, **options) as guard:
        await guard.user_said(said, id="m1")
    return runtime, guard


def pay(guard, amount, call_id="c1"):
    return guard.call("refund", {"order": "A", "amount": amount}, call_id=call_id)


async def test_a_call_runs_once_whatever_its_id():
    till = Till()
    runtime, guard = await opened(till)
    outcomes = await asyncio.gather(pay(guard, 5), pay(guard, 5), pay(guard, "5.0", "c2"))
    assert sorted(each.status for each in outcomes) in (
        ["duplicate", "ok", "ok"],
        ["duplicate"] * 2 + ["ok"],
    )
    assert ({each.result for each in outcomes}, till.paid) == ({"paid 5"}, [5])
    await runtime.approve((await pay(guard, 6)).pending.id, by="ops")
    assert ((await pay(guard, 6)).status, till.paid) == ("ok", [5, 6])
    assert [row.caller for row in await runtime.writes()] == [KIM, KIM]


@pytest.mark.parametrize(
    ("name", "args", "status"),
    [
        ("refund", {"order": "A", "amount": 5000}, "denied"),
        ("refund", '{"order": "A", "amount": "lots"}', "invalid"),
        ("wire", {}, "unknown_tool"),
    ],
)
async def test_a_refused_call_runs_nothing_and_says_why(name, args, status):
    till = Till()
    _, guard = await opened(till)
    outcome = await guard.call(name, args)
    assert (outcome.status, bool(outcome.text), till.paid) == (status, True, [])


async def test_an_approved_call_runs_when_it_is_made_again_in_any_process(on_disk):  # noqa: F811
    till = Till()
    runtime, guard = await opened(till, agreeing(on_disk))
    item = (await pay(guard, 500)).pending
    assert (await pay(guard, 500, "c2")).pending == item == (await runtime.pending())[0]
    await runtime.approve(item.id, by="ops")
    _, again = await opened(till, agreeing(on_disk))
    assert till.paid == []
    assert [(await pay(again, 500, id)).status for id in ("c3", "c1", "c3")] == ["ok"] * 3
    assert (till.paid, (await runtime.result("chat")).status) == ([500], "completed")


async def test_a_pending_call_outlasts_new_messages():
    till = Till()
    runtime, guard = await opened(till)
    item = (await pay(guard, 500)).pending
    await guard.user_said("Any news?")
    assert (await pay(guard, 500, "c2")).pending == item
    assert (await pay(guard, 400, "c3")).pending.cause == "another_waits"
    await runtime.approve(item.id, by="ops")
    await guard.user_said("And now?")
    assert [(await pay(guard, 500, id)).status for id in ("c4", "c5")] == ["ok", "duplicate"]
    assert till.paid == [500]


async def test_a_repeat_meets_a_persons_no_or_edit():
    till = Till()
    runtime, guard = await opened(till)
    await runtime.reject((await pay(guard, 500)).pending.id, by="ops")
    assert [(await pay(guard, 500, id)).status for id in ("c1", "c2")] == ["rejected"] * 2
    await runtime.approve((await pay(guard, 600, "c3")).pending.id, by="ops", args={"amount": 200})
    assert [(await pay(guard, 600, id)).result for id in ("c3", "c4")] == ["paid 200"] * 2
    assert (till.paid, await runtime.pending()) == ([200], [])


async def test_only_a_new_message_renews_the_budget():
    till, limits = Till(subject=False), qd.Limits(max_tool_calls=1)
    runtime, guard = await opened(till, limits=limits)
    await pay(guard, 5)
    _, guard = await opened(till, runtime, limits=limits)
    assert (await pay(guard, 6, "c2")).status == "budget_exhausted"
    assert (await pay(guard, 5, "c3")).status == "duplicate"
    await guard.user_said("Once more.", id="m2")
    assert ((await pay(guard, 6, "c4")).status, till.paid) == ("ok", [5, 6])


async def test_a_write_in_doubt_holds_back_the_rest_until_it_is_resolved():
    till = Till(after=raising(OSError()))
    runtime, guard = await opened(till)
    item = (await pay(guard, 5)).pending
    await guard.user_said("Hello?")
    assert (await pay(guard, 5, "c2")).pending == item
    assert (item.kind, till.paid) == ("in_doubt", [5])
    await runtime.resolve(item.id, happened=True, result="paid", by="ops")
    assert ((await pay(guard, 5, "c3")).result, till.paid) == ("paid", [5])


async def test_the_judge_sees_what_the_user_said():
    till, model = Till(asked_for="for a refund"), ScriptedModel({"asked_for": [asked(False)]})
    runtime, guard = await opened(till, qd.Runtime(model=model), "Where is it?")
    item = (await pay(guard, 5)).pending
    assert (item.kind, "Where is it?" in model.requests[0].messages[0].text) == (
        "confirmation",
        True,
    )
    await runtime.approve(item.id, by="kim")
    assert (await pay(guard, 5)).status == "ok"


async def test_a_cancelled_task_does_not_cut_its_write_short():
    began = threading.Event()
    till = Till(before=lambda: began.set() or time.sleep(0.1))
    _, guard = await opened(till)
    task = asyncio.create_task(pay(guard, 5))
    await asyncio.to_thread(began.wait)
    task.cancel()
    assert ((await pay(guard, 5)).status, till.paid) == ("ok", [5])


async def test_a_frozen_call_waits():
    till = Till()
    runtime, guard = await opened(till)
    await runtime.freeze(by="ops", reason="incident")
    assert ((await pay(guard, 5)).status, till.paid) == ("pending", [])
    await runtime.unfreeze(by="ops")
    assert (await pay(guard, 5)).status == "ok"


async def test_a_conversation_keeps_its_caller():
    runtime, _ = await opened(till := Till())
    with pytest.raises(Conflict, match="another team or caller"):
        await runtime.guard([till.refund], run_id="chat", caller={"email": "eve"}).user_said("Hi")


async def test_an_id_that_met_a_waiting_call_finds_it_for_good():
    till = Till()
    runtime, guard = await opened(till)
    await pay(guard, 500)
    await runtime.approve((await pay(guard, 500, "c2")).pending.id, by="ops")
    await pay(guard, 500)
    await guard.user_said("Thanks.")
    assert ((await pay(guard, 500, "c2")).status, till.paid) == ("ok", [500])


async def test_a_known_id_with_another_amount_does_not_use_the_approval():
    till = Till()
    runtime, guard = await opened(till)
    await runtime.approve((await pay(guard, 500)).pending.id, by="ops")
    assert ((await pay(guard, 900)).status, till.paid) == ("pending", [])
    assert ((await pay(guard, 500)).status, till.paid) == ("ok", [500])


async def test_a_frozen_call_can_be_made_again_after_a_new_message():
    till = Till()
    runtime, guard = await opened(till)
    await runtime.freeze(by="ops", reason="incident")
    await pay(guard, 5)
    await guard.user_said("Well?")
    await runtime.unfreeze(by="ops")
    assert ([(await pay(guard, 5)).status for _ in "ab"], till.paid) == (["ok", "ok"], [5])


async def test_a_call_still_waits_when_another_has_met_the_limit():
    till = Till()
    runtime, guard = await opened(till, limits=qd.Limits(max_tool_calls=1))
    item = (await pay(guard, 500)).pending
    assert (await pay(guard, 6, "c2")).status == "budget_exhausted"
    assert (await pay(guard, 500)).pending == item
    await runtime.approve(item.id, by="ops")
    assert ((await pay(guard, 500)).status, till.paid) == ("ok", [500])


@pytest.mark.parametrize("writes_again", [False, True])
async def test_a_no_and_an_expiry_are_told_as_what_they_are(writes_again, monkeypatch):
    till = Till(approval_ttl=3600)
    runtime, guard = await opened(till)
    await runtime.reject((await pay(guard, 500)).pending.id, by="ops", reason="too late")
    await runtime.approve((await pay(guard, 600, "c2")).pending.id, by="ops")
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 7200)
    if writes_again:
        await guard.user_said("Well?")
    no, late = await pay(guard, 500), await pay(guard, 600, "c2")
    assert (no.status, "too late" in no.text, late.status) == ("rejected", True, "expired")
    assert (till.paid, await runtime.pending()) == ([], [])


async def test_parallel_calls_run_in_the_order_of_their_arrival_whatever_their_ids():
    till = Till(subject=False)
    _, guard = await opened(till)
    await asyncio.gather(*(pay(guard, n, "signature" * 500 + str(n)) for n in range(1, 9)))
    assert till.paid == [*range(1, 9)]


def test_code_that_is_not_async_can_call_from_several_threads():
    till = Till()
    guard = agreeing().guard([till.refund], run_id="chat")
    guard.user_said_sync("Refund it.")
    with ThreadPoolExecutor() as pool:
        made = pool.map(lambda _: guard.call_sync("refund", {"order": "A", "amount": 5}), range(4))
    assert (all(each.ok for each in made), till.paid) == (True, [5])


@pytest.fixture(params=["sqlite", "postgres"])
async def runtimes(request, tmp_path):
    url = store_url(request.param, tmp_path)
    async with agreeing(url) as one, agreeing(url) as other:
        yield one, other


async def test_two_runtimes_that_race_through_a_conversation_pay_once(runtimes):
    till = Till()
    guards = [guard for _, guard in await asyncio.gather(*(opened(till, r) for r in runtimes))]
    a, b = await asyncio.gather(*(pay(guard, 500, f"c{id(guard)}") for guard in guards))
    assert a.pending == b.pending
    await runtimes[0].approve(a.pending.id, by="ops")
    done = await asyncio.gather(*(pay(guard, 500, f"c{id(guard)}") for guard in guards))
    assert ([each.status for each in done], till.paid) == (["ok", "ok"], [500])
    assert sum(event.kind == "message" for event in await runtimes[1].events("chat")) == 1


async def test_conversations_share_an_allowance(runtimes):
    limit = qd.Allowance("refunds", limit=100, amount="amount", per=3600)
    till = Till(allowances=[limit], asked_for=False, subject=False)
    guards = [each.guard([till.refund], run_id=f"chat{id(each)}") for each in runtimes]
    outcomes = await asyncio.gather(*(pay(guard, 60) for guard in guards))
    assert (sorted(each.status for each in outcomes), till.paid) == (["ok", "pending"], [60])
    (item,) = await runtimes[0].pending()
    await runtimes[0].approve(item.id, by="ops")
    await asyncio.gather(*(pay(guard, 60) for guard in guards))
    assert (item.allowances[0].name, till.paid) == ("refunds", [60, 60])


async def test_a_cancel_ends_an_approved_call_and_the_conversation(runtimes):
    till = Till()
    _, guard = await opened(till, runtimes[0])
    await runtimes[1].approve((await pay(guard, 500)).pending.id, by="ops")
    await runtimes[1].cancel("chat")
    assert [(await pay(guard, n, f"c{n}")).status for n in (500, 5)] == ["cancelled"] * 2
    with pytest.raises(Conflict, match="takes no further message"):
        await guard.user_said("Just 5, then.")
    assert ((await pay(guard, 5)).status, till.paid) == ("cancelled", [])


@pytest.mark.parametrize("remove", [lambda r: r.erase(KIM), lambda r: r.prune(0)])
async def test_a_removed_conversation_does_not_begin_again(runtimes, remove):
    till = Till()
    _, guard = await opened(till, runtimes[0])
    await pay(guard, 5)
    await remove(runtimes[1])
    for each in (guard, runtimes[0].guard([till.refund], run_id="chat", caller=KIM)):
        with pytest.raises((NotFound, Conflict)):
            await pay(each, 5)
    assert till.paid == [5]


@pytest.mark.parametrize("messages", [1, 3])
async def test_a_write_that_was_resolved_answers_its_first_repeat_in_any_later_message(messages):
    till = Till(after=raising(OSError()))
    runtime, guard = await opened(till)
    await runtime.resolve((await pay(guard, 5)).pending.id, happened=True, result="paid", by="ops")
    for _ in range(messages):
        await guard.user_said("Any news?")
    assert (await runtime.result("chat")).status == "completed"
    assert ([(await pay(guard, 5, id)).result for id in "bc"], till.paid) == (["paid"] * 2, [5])
    await guard.user_said("Another 5, please.")
    assert (await pay(guard, 5, "d")).status == "duplicate"
    await runtime.approve((await pay(guard, 5, "e")).pending.id, by="ops")
    assert ((await pay(guard, 5, "e")).status, till.paid) == ("ok", [5, 5])


async def test_an_approvers_no_answers_a_repeat_after_a_new_message():
    runtime, guard = await opened(Till())
    await runtime.reject((await pay(guard, 500)).pending.id, by="ops", reason="too late")
    await guard.user_said("Any news?")
    outcome = await pay(guard, 500, "c2")
    assert (outcome.status, "too late" in outcome.text) == ("rejected", True)
    assert await runtime.pending() == []


@pytest.mark.parametrize("between", [False, True])
async def test_a_call_that_the_user_took_back_needs_confirming_in_a_later_message(between):
    limit = qd.Allowance("refunds", limit=10, amount="amount", per=3600)
    runtime, guard = await opened(Till(allowances=[limit]))
    item = (await pay(guard, 50)).pending
    await guard.user_said("Wait.")
    await runtime.withdraw(item.id, by="kim")
    if between:
        await guard.call("wire", {})
    await guard.user_said("Thanks.")
    assert (await pay(guard, 50, "c2")).pending.cause == "declined"


async def test_an_old_refusal_does_not_hide_the_same_call_made_afresh():
    runtime, guard = await opened(Till())
    await runtime.withdraw((await pay(guard, 500)).pending.id, by="kim")
    await guard.user_said("Do it after all.")
    fresh = (await pay(guard, 500, "c2")).pending
    await guard.user_said("Well?")
    assert (await pay(guard, 500, "c1")).pending == fresh


async def test_an_id_that_was_answered_names_a_new_call_in_the_next_message():
    till = Till(repeatable=True)
    _, guard = await opened(till)
    await pay(guard, 5, "refund:0")
    await guard.user_said("And another 5.")
    assert [(await pay(guard, 5, "refund:0")).status for _ in "ab"] == ["ok", "ok"]
    assert till.paid == [5, 5]


async def test_a_read_under_a_used_id_is_made_anew_after_a_write():
    till = Till(asked_for=False)

    @qd.read_tool
    def refunded() -> int:
        return len(till.paid)

    guard = qd.Runtime("memory://").guard([till.refund, refunded], run_id="chat")
    before = await guard.call("refunded", {}, call_id="refunded:0")
    await pay(guard, 5)
    after = await guard.call("refunded", {}, call_id="refunded:0")
    assert (before.result, after.result) == (0, 1)


async def test_a_waiting_call_is_judged_again_once_the_user_has_written_more():
    def judge(request):
        return "no" if "Never mind" in request.messages[0].text else "yes"

    till = Till(asked_for="for a refund")
    runtime, guard = await opened(till, qd.Runtime(model=ScriptedModel({"asked_for": judge})))
    await runtime.approve((await pay(guard, 500)).pending.id, by="ops")
    await guard.user_said("Never mind.")
    assert ((await pay(guard, 500)).pending.cause, till.paid) == ("not_asked", [])


async def test_each_of_many_conversations_reads_only_its_new_events():
    runtime, read = qd.Runtime("memory://"), []
    refund = Till(asked_for=False, subject=False).refund
    guards = [runtime.guard([refund], run_id=f"chat-{n}") for n in range(100)]
    for amount in (1, 2):
        for guard in guards:
            await pay(guard, amount)
    events = runtime.store.events

    async def counted(*args):
        read.append(len(found := await events(*args)))
        return found

    runtime.store.events = counted
    for guard in guards:
        await pay(guard, 3)
    assert read == [1] * 100


@pytest.mark.parametrize(("said", "paid"), [("Thanks.", [5]), ("Never mind.", [])])
async def test_a_confirmation_stands_unless_the_judge_finds_it_taken_back(said, paid):
    def judge(request):
        words = request.messages[0].text
        return "yes" if "I am asking" in words and "Never mind" not in words else "no"

    till = Till(asked_for="for a refund")
    runtime, guard = await opened(till, qd.Runtime(model=ScriptedModel({"asked_for": judge})))
    await runtime.approve((await pay(guard, 5)).pending.id, by="kim")
    await guard.user_said(said)
    assert ((await pay(guard, 5)).ok, till.paid) == (bool(paid), paid)


@pytest.mark.parametrize("again", [lambda g: pay(g, 5), lambda g: g.user_said("Hi", id="m1")])
async def test_a_call_that_was_cut_short_after_its_result_is_ended_by_what_comes_next(again):
    def shut_down(event):
        if event.kind == "tool_result":
            runtime.hand_back()

    till = Till()
    runtime, guard = await opened(till, agreeing(observers=[shut_down]))
    await pay(guard, 5)
    assert (await runtime.result("chat")).status == "queued"
    await again(guard)
    assert ((await runtime.result("chat")).status, till.paid) == ("completed", [5])
