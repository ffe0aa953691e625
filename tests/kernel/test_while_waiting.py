import time

import pytest

import quarterdeck as qd
from quarterdeck.errors import AlreadyDecided, Conflict, ModelError
from quarterdeck.testing import ScriptedModel, call, delegate, sign_off
from tests.till import Code, Till, pay, script, told

WITHDRAW = call("withdraw_request", id="call_1")


class Chat:
    def __init__(self, *replies, store="memory://", **options):
        self.till, self.model = Till(**options), script(pay(500), *replies)
        self.runtime = qd.Runtime(store, model=self.model, retries=0)

    async def begin(self):
        result = await self.runtime.run(self.till.agent, "Refund 500.", run_id="r")
        self.item = result.pending[0]
        return self

    def say(self, text):
        return self.runtime.follow_up(self.till.agent, "r", text, while_waiting=True)

    def resume(self):
        return self.runtime.resume(self.till.agent, "r")

    def approve(self, item=None):
        return self.runtime.approve((item or self.item).id, by="ops")


async def test_a_message_is_answered_and_the_item_keeps_its_place(store):
    chat = await Chat("We open at nine.", "Refunded.", "Bye.", store=store).begin()
    with pytest.raises(Conflict, match="while_waiting=True"):
        await chat.runtime.follow_up(chat.till.agent, "r", "Hello?")
    result = await chat.say("When do you open?")
    assert (result.status, result.output, result.pending) == (
        "paused",
        "We open at nine.",
        (chat.item,),
    )
    assert "“refund” request is waiting" in result.notice and "over 100" not in result.notice
    assert '"amount":"500"' in chat.model.requests[-1].instructions
    assert (await chat.resume()) == result == await chat.runtime.result("r")
    assert await chat.runtime.due(chat.till.agent) == []

    await chat.approve()
    result = await chat.resume()
    assert (result.status, result.output, chat.till.paid) == ("completed", "Refunded.", [500])
    await chat.runtime.follow_up(chat.till.agent, "r", "Thanks.")
    texts = [message.text for message in chat.model.requests[-1].messages if message.text]
    assert texts == [
        "When do you open?", "We open at nine.", "Refund 500.", "paid 500", "Refunded.", "Thanks.",
    ]  # fmt: skip


async def test_the_write_does_not_run_while_a_later_message_is_unanswered(store):
    chat = await Chat(
        ModelError("down"), ModelError("down"), "Noted.", "Paid.", store=store
    ).begin()
    assert (await chat.say("One more thing")).status == "failed"
    await chat.approve()
    assert ((await chat.resume()).status, chat.till.paid) == ("failed", [])
    assert ((await chat.resume()).answers, chat.till.paid) == (("Noted.", "Paid."), [500])


async def test_an_approval_that_came_before_the_message_waits_for_its_answer(store):
    chat = await Chat("Soon.", "Paid.", store=store).begin()
    await chat.approve()
    assert ((await chat.say("Any news?")).output, chat.till.paid) == ("Soon.", [])
    assert await chat.runtime.due(chat.till.agent) == ["r"]
    assert ((await chat.resume()).status, chat.till.paid) == ("completed", [500])


@pytest.mark.parametrize("approved", [False, True])
async def test_the_team_can_withdraw_it(store, approved):
    chat = await Chat(WITHDRAW, "All right, I won't.", store=store).begin()
    if approved:
        await chat.approve()
    result = await chat.say("Actually, don't.")
    assert (result.status, result.pending, await chat.runtime.pending()) == ("completed", (), [])
    assert ((await chat.resume()).output, chat.till.paid) == ("All right, I won't.", [])
    with pytest.raises(AlreadyDecided):
        await chat.approve()


async def test_a_supervisor_can_withdraw_it():
    till = Till()
    plan = [delegate("action", "pay"), sign_off(True), call("withdraw_request", id="call_2"), "OK."]
    runtime = qd.Runtime(model=ScriptedModel({"supervisor": plan, "action": [pay(500)]}))
    team = qd.Supervisor([till.agent])
    await runtime.run(team, "Refund 500.", run_id="r")
    result = await runtime.follow_up(team, "r", "Don't.", while_waiting=True)
    assert (result.status, result.output, await runtime.pending()) == ("completed", "OK.", [])


async def test_the_submitter_can_withdraw_it_until_its_intent_is_stored(store):
    chat = await Chat("Not refunded.", store=store).begin()
    await chat.runtime.withdraw(chat.item.id, by="kim")
    assert (await chat.runtime.pending(), await chat.runtime.due(chat.till.agent)) == ([], ["r"])
    assert ((await chat.resume()).status, chat.till.paid) == ("completed", [])
    assert "was withdrawn" in told(chat.model)[0]

    late = await Chat("Paid.").begin()
    await late.approve()
    await late.resume()
    with pytest.raises(Conflict, match="already ended"):
        await late.runtime.withdraw(late.item.id, by="kim")


async def test_the_same_write_proposed_again_needs_confirming_and_is_paid_once(store):
    chat = await Chat(pay(500), "Paid.", "Paid.", store=store).begin()
    second = (await chat.say("Hurry up with that refund")).pending[-1]
    assert (second.kind, second.cause) == ("confirmation", "another_waits")
    await chat.approve()
    await chat.resume()
    assert chat.till.paid == []  # it is the user's move
    await chat.approve(second)
    result = await chat.resume()
    while result.pending:
        await chat.approve(result.pending[0])
        result = await chat.resume()
    assert (result.status, chat.till.paid) == ("completed", [500])


async def test_cancelling_closes_what_was_set_aside(store):
    chat = await Chat("Hello.", store=store).begin()
    await chat.say("Hello?")
    await chat.runtime.cancel("r")
    results = [e.data["outcome"] for e in await chat.runtime.events("r") if e.kind == "tool_result"]
    assert (results, await chat.runtime.pending()) == (["cancelled"], [])


async def test_a_frozen_write_outlasts_a_message(store):
    chat = await Chat("Soon.", "Paid.", store=store).begin()
    await chat.runtime.freeze(by="ops", reason="incident")
    await chat.approve()
    await chat.resume()
    assert (await chat.say("Any news?")).output == "Soon."
    await chat.runtime.unfreeze(by="ops")
    assert await chat.runtime.due(chat.till.agent) == ["r"]
    assert ((await chat.resume()).output, chat.till.paid) == ("Paid.", [500])


async def test_two_waiting_writes_wait_for_the_latest_answer_and_each_replays_the_same():
    tills, seen = {"a": Till(), "b": Till(name="credit")}, []

    async def lead(run, text):
        seen.append((text, [each.status for each in run.history], len(run.context.writes)))
        return text == "c" or await run.call(tills[text].refund, order=text, amount=500)

    runtime, team = qd.Runtime("memory://"), Code(lead)
    await runtime.run(team, "a", run_id="r")
    first, second = (await runtime.follow_up(team, "r", "b", while_waiting=True)).pending
    assert await runtime.check(team) == {}
    await runtime.approve(first.id, by="ops")
    await runtime.resume(team, "r")
    assert (tills["a"].paid, await runtime.due(team)) == ([], [])  # "b" may yet take it back
    await runtime.follow_up(team, "r", "c", while_waiting=True)
    assert ((await runtime.resume(team, "r")).status, tills["a"].paid) == ("paused", [500])
    await runtime.approve(second.id, by="ops")
    assert ((await runtime.resume(team, "r")).status, tills["b"].paid) == ("completed", [500])
    assert {repr(each) for each in seen if each[0] != "c"} == {
        "('a', [], 0)",
        "('b', ['paused'], 0)",
    }


async def test_a_question_must_be_answered_first():
    runtime, team = qd.Runtime("memory://"), Code(lambda run, _: run.ask("Which?"))
    assert (await runtime.run(team, "go", run_id="r")).notice == "Which?"
    with pytest.raises(Conflict, match="an answer to its question"):
        await runtime.follow_up(team, "r", "Hm", while_waiting=True)


async def test_a_message_that_comes_just_after_an_unfreeze_leaves_the_run_due(store):
    chat = await Chat("Soon.", "Paid.", store=store).begin()
    await chat.runtime.freeze(by="ops")
    await chat.approve()
    await chat.resume()
    await chat.runtime.unfreeze(by="ops")
    await chat.say("Any news?")
    assert await chat.runtime.due(chat.till.agent) == ["r"]
    assert ((await chat.resume()).output, chat.till.paid) == ("Paid.", [500])


async def test_a_thawed_write_goes_on_while_both_messages_wait_for_approval():
    till, other = Till(), Till(name="credit")
    agent = qd.Agent("action", "Pay.", tools=[till.refund, other.refund])
    credits = [call("credit", order="A", amount=amount) for amount in (50, 500)]
    runtime = qd.Runtime(model=script(pay(500), credits))
    await runtime.run(agent, "Refund 500.", run_id="r")
    await runtime.freeze(by="ops")
    await runtime.follow_up(agent, "r", "And two credits.", while_waiting=True)
    await runtime.unfreeze(by="ops")
    await runtime.resume(agent, "r")
    assert (other.paid, await runtime.due(agent)) == ([50], [])


async def test_a_message_does_not_drop_an_answer_that_has_not_been_acted_on():
    agent = qd.Agent("action", "Help.", ask_user=True)
    runtime = qd.Runtime(model=script(call("ask_user", question="Which?"), "Order A it is."))
    (question,) = (await runtime.run(agent, "Refund it.", run_id="r")).pending
    await runtime.answer(question.id, "A", by="kim")
    with pytest.raises(Conflict, match="Resume it first"):
        await runtime.follow_up(agent, "r", "Hello?", while_waiting=True)
    assert (await runtime.resume(agent, "r")).output == "Order A it is."


async def test_a_first_approver_does_not_reopen_what_the_team_has_just_withdrawn(store):
    async def approve_meanwhile(request):
        await chat.approve()
        return "All right."

    two = {"policy": lambda: qd.ask("large", approvals=2)}
    chat = await Chat(WITHDRAW, approve_meanwhile, store=store, **two).begin()
    await chat.say("Don't.")
    assert (await chat.runtime.result("r")).pending == ()


async def test_a_write_that_waited_uses_up_the_yes_that_a_later_message_was_given():
    def judge(request):
        return "yes" if "Refund 500." in request.messages[0].text else "no"

    till = Till(asked_for="for a refund")
    runtime = qd.Runtime(model=ScriptedModel({"asked_for": judge}))
    guard, large = runtime.guard([till.refund], run_id="r"), {"order": "A", "amount": 500}
    await guard.user_said("Refund 500.")
    item = (await guard.call("refund", large)).pending
    await guard.user_said("Any news?")
    await guard.call("refund", {"order": "B", "amount": 50})
    await runtime.approve(item.id, by="ops")
    await guard.call("refund", large)
    outcome = await guard.call("refund", {"order": "B", "amount": 60})
    assert (outcome.pending.cause, till.paid) == ("not_asked", [500])


async def test_changing_a_result_does_not_change_what_later_policies_see():
    seen = []

    def policy(ctx: qd.Context):
        seen.append([write.args["order"] for write in ctx.writes])
        return qd.allow()

    till = Till(policy=policy)
    runtime = qd.Runtime(model=script("Hello.", pay(5), "Paid.", pay(6), "Paid."))
    await runtime.run(till.agent, "Hello.", run_id="r")
    (await runtime.follow_up(till.agent, "r", "Refund 5.")).writes[0].args["order"] = "hidden"
    await runtime.follow_up(till.agent, "r", "Refund 6.")
    assert seen[-1] == ["A"]


async def test_time_in_the_queue_before_a_withdrawal_is_not_work(monkeypatch):
    chat = await Chat("Soon.", "Not refunded.").begin()
    await chat.runtime.submit(
        chat.till.agent, "Any news?", run_id="r", follow_up=True, while_waiting=True
    )
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    await chat.runtime.withdraw(chat.item.id, by="kim")
    assert ((await chat.resume()).status, chat.till.paid) == ("completed", [])


@pytest.mark.parametrize("take_back", ["withdraw", "reject"])
async def test_taking_back_one_request_leaves_an_earlier_one_as_it_was(take_back):
    chat = await Chat(pay(600, "B"), "Not that one.", "Paid.").begin()
    second = (await chat.say("Refund B too.")).pending[-1]
    await getattr(chat.runtime, take_back)(second.id, by="customer")
    await chat.resume()
    await chat.approve()
    assert ((await chat.resume()).status, chat.till.paid) == ("completed", [500])
