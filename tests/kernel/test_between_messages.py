"""No decision, write or question is lost between the messages of a conversation."""

import re
import time

import pytest

import quarterdeck as qd
from quarterdeck.errors import Conflict, ModelError
from quarterdeck.testing import ScriptedModel, call, delegate, sign_off
from tests.till import Code, Till, pay, raising, script, told

CREDIT = call("credit", order="A", amount=20)


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on by so many seconds."""
    return lambda seconds: monkeypatch.setattr(time, "time", lambda now=time.time: now() + seconds)


class Desk:
    """An agent with a refund and a credit, and its one conversation."""

    def __init__(self, *replies, store="memory://", judge=(), **credit_options):
        self.refunds, self.credits = Till(), Till(name="credit", **credit_options)
        tools = [self.refunds.refund, self.credits.refund]
        self.team = qd.Agent("action", "Pay.", tools=tools, ask_user=True)
        self.model = ScriptedModel({"action": list(replies), "asked_for": judge})
        self.runtime = qd.Runtime(store, model=self.model, retries=0)

    def begin(self, text="Refund 500, then credit 20."):
        return self.runtime.run(self.team, text, run_id="r")

    def say(self, text):
        return self.runtime.follow_up(self.team, "r", text, while_waiting=True)

    def resume(self):
        return self.runtime.resume(self.team, "r")

    async def approve_all(self):
        for item in await self.runtime.pending():
            await self.runtime.approve(item.id, by="ops")
        return await self.resume()


async def test_one_resume_reports_every_write_and_answer(store):
    big_credit = call("credit", order="A", amount=300)
    desk = Desk(pay(500), big_credit, "Credited.", "Refunded.", store=store)
    await desk.begin()
    await desk.say("And credit 300.")
    result = await desk.approve_all()
    assert [write.tool for write in result.writes] == ["credit", "refund"]
    assert (result.answers, result.output) == (("Credited.", "Refunded."), "Credited.\n\nRefunded.")
    assert await desk.runtime.result("r") == result


async def test_the_row_totals_every_message_when_the_first_ends_last(store):
    desk = Desk(pay(500), "At nine.", "Refunded.", store=store)
    await desk.begin()
    await desk.say("When do you open?")
    await desk.approve_all()
    replies = [e.data for e in await desk.runtime.events("r") if e.kind == "model_reply"]
    spent = sum(each["input_tokens"] + each["output_tokens"] for each in replies)
    assert (await desk.runtime.runs())[0].total_tokens == spent


async def test_a_message_that_is_taken_up_is_told_what_was_said_and_done_since():
    desk = Desk(pay(500), CREDIT, "You have 20.", "Refunded.")
    await desk.begin()
    await desk.say("What about the credit?")
    assert "since" not in desk.model.requests[-1].instructions
    await desk.approve_all()
    since = desk.model.requests[-1].instructions
    assert all(text in since for text in ("What about the credit?", "paid 20", "You have 20."))


async def test_a_write_that_an_overtaken_message_proposes_needs_confirming(store):
    desk = Desk(pay(500), "No credit, then.", CREDIT, "Done.", store=store)
    await desk.begin()
    await desk.say("Forget the credit.")
    (item,) = (await desk.approve_all()).pending
    assert (item.cause, desk.refunds.paid, desk.credits.paid) == ("overtaken", [500], [])
    assert ((await desk.approve_all()).status, desk.credits.paid) == ("completed", [20])


@pytest.mark.parametrize(
    ("between", "causes", "credits"),
    [(["At nine."], [], [25]), ([CREDIT, "You have 20."], ["not_asked"], [20])],
)
async def test_the_judge_answers_for_later_messages_whose_writes_use_the_request_up(
    between, causes, credits
):
    reworded = call("credit", order="A", amount=25)
    desk = Desk(
        pay(500), *between, reworded, "Done.", judge=lambda _: "yes", asked_for="for credit"
    )
    await desk.begin()
    await desk.say("Hello?")
    result = await desk.approve_all()
    assert ([item.cause for item in result.pending], desk.credits.paid) == (causes, credits)


@pytest.mark.parametrize("stop", [pay(500), ModelError("down")], ids=["paused", "failed"])
async def test_a_supervisor_is_told_of_an_unanswered_messages_write_and_a_repeat_is_held(stop):
    refunds, credits = Till(), Till(name="credit")
    worker = qd.Agent("action", "Pay.", tools=[refunds.refund, credits.refund])
    team = qd.Supervisor([worker], sign_off=lambda proposal: qd.allow())
    plan = [delegate("action", "Do both."), delegate("action", "Credit 20.")]
    model = ScriptedModel({"supervisor": plan, "action": [CREDIT, stop, CREDIT, CREDIT]})
    runtime = qd.Runtime(model=model, retries=0)
    await runtime.run(team, "Credit 20, and refund 500.", run_id="r")
    result = await runtime.follow_up(team, "r", "Have I got my 20?", while_waiting=True)
    routing = [request for request in model.requests if request.agent == "supervisor"]
    assert "paid 20" in routing[-1].instructions
    assert ([each.tool for each in result.pending[-1].earlier], credits.paid) == (["credit"], [20])


async def test_the_next_message_knows_of_a_no_and_a_repeat_meets_it():
    desk = Desk(pay(500), pay(500), "It was turned down.")
    (item,) = (await desk.begin()).pending
    await desk.runtime.reject(item.id, by="ops", reason="too late")
    result = await desk.say("Any news?")
    assert "was rejected by a person" in desk.model.requests[-1].instructions
    assert ("too late" in told(desk.model)[-1], result.pending) == (True, ())


async def test_an_earlier_messages_question_waits_for_its_answer(store):
    big_credit, ask = call("credit", order="A", amount=300), call("ask_user", question="Where to?")
    desk = Desk(pay(500), big_credit, "Welcome.", ask, "Credited.", "Sent.", store=store)
    await desk.begin()
    await desk.say("And credit 300.")
    await desk.say("Thanks.")
    result = await desk.approve_all()
    (question,) = result.pending
    assert (result.status, result.output, question.reason) == ("paused", "Credited.", "Where to?")
    with pytest.raises(Conflict, match="an answer to its question"):
        await desk.say("Hello?")
    await desk.runtime.answer(question.id, "Home.", by="kim")
    assert await desk.runtime.due(desk.team) == ["r"]
    result = await desk.resume()
    assert (result.status, result.output) == ("completed", "Sent.")


async def test_a_write_that_did_not_happen_can_be_withdrawn_before_it_is_tried_again(store):
    def withdraw(request):
        return call("withdraw_request", id=re.search(r"(\S+): credit\(", request.instructions)[1])

    desk = Desk(CREDIT, withdraw, "Stopped.", store=store, before=raising(OSError()))
    (doubt,) = (await desk.begin()).pending
    await desk.runtime.resolve(doubt.id, happened=False, by="ops")
    assert (await desk.say("Never mind.")).status == "completed"
    assert (desk.credits.paid, [w.outcome for w in await desk.runtime.writes()]) == (
        [],
        ["not_done"],
    )


async def test_a_run_that_stops_between_two_messages_is_due_once_its_write_thaws(store):
    desk = Desk(CREDIT, "Soon.", "Credited.", store=store)
    await desk.runtime.freeze(by="ops")
    await desk.begin()
    await desk.runtime.submit(desk.team, "News?", run_id="r", follow_up=True, while_waiting=True)

    def die(event):
        if event.kind == "ending":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        await desk.runtime.resume(desk.team, "r", on_event=die)
    assert await desk.runtime.due(desk.team) == []
    await desk.runtime.unfreeze(by="ops")
    assert await desk.runtime.due(desk.team) == ["r"]
    assert ((await desk.resume()).status, desk.credits.paid) == ("completed", [20])


async def test_an_expiry_is_acted_on_once_whatever_else_the_call_needs(later):
    desk = Desk([pay(500), pay(600, "B")], "Neither.")
    first, _ = (await desk.begin()).pending
    await desk.runtime.withdraw(first.id, by="kim")
    assert [item.kind for item in (await desk.resume()).pending] == ["approval"]
    later(15 * 86400)
    assert (await desk.runtime.result("r")).pending == ()
    assert ((await desk.resume()).status, await desk.runtime.due(desk.team)) == ("completed", [])


async def test_the_first_of_two_approvals_is_asked_for_again_once_it_has_expired(later):
    desk = Desk(
        CREDIT,
        "Credited.",
        policy=lambda: qd.ask("new payee", role="legal"),
        allowances=[qd.Allowance("credits", limit=0, role="finance")],
        approval_ttl=100,
    )

    async def approve(role):
        (item,) = await desk.runtime.pending()
        assert item.role == role
        await desk.runtime.approve(item.id, by=role, roles=[role])

    await desk.begin()
    await approve("legal")
    later(60)
    await desk.resume()
    later(60)
    await approve("finance")
    assert ("expired" in (await desk.resume()).pending[0].note, desk.credits.paid) == (True, [])
    await approve("legal")
    assert (await desk.resume()).writes[0].approvers == ("finance", "legal")


async def test_a_paused_run_never_gives_a_workers_report_as_its_output():
    team = qd.Supervisor([qd.Agent("lookup", "Look."), Till().agent])
    plan = [delegate("lookup", "Who?"), delegate("action", "Pay."), sign_off(True)]
    model = ScriptedModel({"supervisor": plan, "lookup": ["A fraud."], "action": [pay(500)]})
    result = await qd.Runtime(model=model).run(team, "Refund 500.")
    assert (result.status, result.output, result.answers) == ("paused", None, ())


@pytest.mark.parametrize("queued", [False, True])
async def test_a_cancelled_run_takes_no_further_message(store, queued):
    till = Till()
    runtime = qd.Runtime(store, model=script(pay(500), pay(5)))
    await runtime.run(till.agent, "Refund 500.", run_id="r")
    await runtime.cancel("r")
    before = await runtime.runs()
    with pytest.raises(Conflict, match="was cancelled"):
        if queued:
            await runtime.submit(till.agent, "Refund 5.", run_id="r", follow_up=True)
        else:
            await runtime.follow_up(till.agent, "r", "Refund 5.", while_waiting=True)
    assert (await runtime.runs(), till.paid) == (before, [])


async def test_a_queued_conversation_reads_only_its_new_events():
    runtime, team, read = qd.Runtime("memory://"), Code(lambda run, text: run.step(str, text)), []
    await runtime.run(team, "a", run_id="r")
    await runtime.follow_up(team, "r", "b")
    events = runtime.store.events

    async def counted(*args):
        read.append(len(found := await events(*args)))
        return found

    runtime.store.events = counted
    await runtime.submit(team, "c", run_id="r", follow_up=True)
    assert ((await runtime.resume(team, "r")).output, read) == ("c", [1, 1])


async def test_a_reason_that_quotes_edits_which_hold_their_old_values_is_the_same_reason():
    @qd.write_tool(policy=lambda tags: qd.ask(f"tags {tags[0]}"))
    def tag(tags: list[str]) -> str:
        return "tagged"

    agent = qd.Agent("action", "Tag.", tools=[tag])
    runtime = qd.Runtime(model=script(call("tag", tags=["a"] * 40), "Done."))
    (item,) = (await runtime.run(agent, "Tag it.", run_id="r")).pending
    await runtime.approve(item.id, by="ops", args={"tags": ["a a"] * 40})
    assert (await runtime.resume(agent, "r")).status == "completed"


async def test_a_write_of_a_message_that_was_withdrawn_stays_news_for_every_later_one():
    withdraw = call("withdraw_request", id="call_2")
    desk = Desk(CREDIT, pay(500), withdraw, "Withdrawn.", "At nine.", CREDIT, CREDIT)
    await desk.begin()
    await desk.say("Forget the refund.")
    await desk.say("When do you open?")
    result = await desk.say("Have I got my 20?")
    assert "paid 20" in [r for r in desk.model.requests if r.agent == "action"][-1].instructions
    assert ([len(item.earlier) for item in result.pending], desk.credits.paid) == ([1], [20])


BIG_REFUND_WAITS = "Your “refund” request is waiting for approval, so it is not done yet."
CREDIT_IS_HELD = "Your earlier “credit” request is not done yet."


def to_confirm(amount):
    return qd.confirm("Take it as credit?") if amount < 100 else qd.ask("large")


@pytest.mark.parametrize(("decide", "credits"), [("approve", [20]), ("reject", [])])
async def test_the_users_word_on_a_write_does_not_wait_for_a_later_approval(store, decide, credits):
    desk = Desk(CREDIT, pay(500), "About the credit.", "Refunded.", store=store, policy=to_confirm)
    await desk.begin("Credit 20.")
    confirmation, approval = (await desk.say("And refund 500.")).pending
    await getattr(desk.runtime, decide)(confirmation.id, by="customer")
    assert await desk.runtime.due(desk.team) == ["r"]
    result = await desk.resume()
    assert (result.output, desk.credits.paid) == ("About the credit.", credits)
    assert (result.pending, result.notice) == ((approval,), BIG_REFUND_WAITS)
    assert await desk.runtime.due(desk.team) == []
    assert ((await desk.approve_all()).status, desk.refunds.paid) == ("completed", [500])


@pytest.mark.parametrize("as_answer", [False, True], ids=["message", "answer"])
async def test_words_after_a_confirmation_can_still_take_it_back_and_the_wait_is_told(as_answer):
    asking = [call("ask_user", question="How much?")] * as_answer
    withdraw = call("withdraw_request", id="call_1")
    desk = Desk(CREDIT, *asking, pay(500), withdraw, "Only the refund.", policy=to_confirm)
    (confirmation,) = (await desk.begin("Credit 20.")).pending
    if as_answer:
        _, question = (await desk.say("And a refund.")).pending
    await desk.runtime.approve(confirmation.id, by="customer")
    if as_answer:
        await desk.runtime.answer(question.id, "500, and forget the credit.", by="customer")
    else:
        await desk.say("Refund 500, and forget the credit.")
    assert (await desk.resume()).notice.startswith(f"{BIG_REFUND_WAITS} {CREDIT_IS_HELD}")
    assert ((await desk.approve_all()).status, desk.credits.paid) == ("completed", [])


async def test_a_confirmation_does_not_overtake_a_message_that_was_not_read():
    desk = Desk(CREDIT, ModelError("down"), policy=to_confirm)
    (confirmation,) = (await desk.begin("Credit 20.")).pending
    await desk.say("Wait.")
    await desk.runtime.approve(confirmation.id, by="customer")
    result = await desk.runtime.resume(desk.team, "r", retry=False)
    assert (result.status, desk.credits.paid) == ("failed", [])


async def test_a_confirmation_carries_no_other_write_past_the_latest_message():
    desk = Desk([CREDIT, call("credit", order="B", amount=300)], pay(500), policy=to_confirm)
    earlier = (await desk.begin("Credit 20 and 300.")).pending
    await desk.say("Refund 500, and forget the 300.")
    for item in earlier:
        await desk.runtime.approve(item.id, by="kim")
    assert CREDIT_IS_HELD in (await desk.resume()).notice
    assert desk.credits.paid == []
