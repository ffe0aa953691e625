"""An answer does not end on a write that never happened."""

import asyncio
from datetime import timedelta
from typing import Literal

import pytest

import quarterdeck as qd
from quarterdeck.errors import ModelError, UsageError
from quarterdeck.journal.timeline import Timeline
from quarterdeck.testing import RecordedModel, ScriptedModel, call, delegate

CLAIM = "I have refunded $250."
NOTHING = "For the record: Nothing has been changed in this conversation."
ADA = {"email": "ada@example.com"}


def up_to_100(amount):
    if amount > 300:
        return qd.ask("a secret threshold")
    return qd.allow() if amount <= 100 else qd.deny("a secret rule")


@qd.write_tool(policy=up_to_100, approval_ttl=timedelta(days=1))
def refund(order_id: str, amount: int, note: str = "") -> str:
    """Pay money back. It takes a day.

    Only for the desk's eyes.
    """
    return "a private result"


@qd.write_tool(policy=lambda: qd.allow())
def cancel_order(order_id: str) -> str:
    """Cancel an order."""
    return "cancelled"


@qd.read_tool
def find(order_id: str) -> str:
    """Look an order up."""
    return "a planted note"


def desk(*tools, name="desk", **options):
    return qd.Agent(name, "Help.", tools=tools or [refund], **options)


def pay(amount, order_id="1001", **more):
    return call("refund", order_id=order_id, amount=amount, **more)


def says(*replies, judge="yes", **options):
    return ScriptedModel({"desk": replies, "claims": lambda _: judge}, **options)


def judged(model):
    return [request for request in model.requests if request.agent == "claims"]


def outcomes(result):
    return [problem.outcome for problem in result.problems]


async def run(model, team=None, limits=None, **options):
    async with qd.Runtime("memory://", model=model, retries=0, **options) as runtime:
        return await runtime.run(team or desk(), "Refund 1001.", limits=limits)


async def streamed(runtime, team, text="Refund 1001.", **options):
    events = [event async for event in runtime.stream(team, text, **options)]
    shown = (e.data["text"] for e in events if e.kind == "text" and e.data.get("answer"))
    return "".join(shown), events[-1].result


async def test_a_claim_of_a_denied_write_is_followed_by_a_receipt_with_no_reason():
    result = await run(says(pay(250, note="I have paid it"), CLAIM))
    not_done = "Not done: “refund” (order id 1001, amount 250)."
    assert result.status == "completed"
    assert result.output == f"{CLAIM}\n\n{NOTHING} {not_done}"
    assert outcomes(result) == ["denied", "unsupported_claim"]


def topologies():
    worker = desk()
    finish = call("finish", reason="r", answer_from="desk")
    graph = qd.Graph(dict, nodes={"a": worker}, edges={"a": qd.END}, start="a", output="a")
    return {
        "agent": (worker, {}),
        "supervisor": (qd.Supervisor([worker]), {"supervisor": [delegate("desk", "Pay."), finish]}),
        "handoffs": (qd.Handoffs([worker, qd.Agent("other", "Chat.")]), {}),
        "graph": (graph, {}),
        "unlisted worker": (Unlisted(worker), {}),
    }


class Unlisted:
    name = "own"
    agents = ()

    def __init__(self, worker):
        self.worker = worker

    async def lead(self, run, input):
        return await run.delegate(self.worker, input)


@pytest.mark.parametrize("shape", topologies())
async def test_every_topology_gets_one_receipt_and_streams_it(shape):
    team, script = topologies()[shape]
    model = ScriptedModel({"desk": [CLAIM], "claims": ["yes"], **script})
    async with qd.Runtime("memory://", model=model) as runtime:
        text = {"request": "Refund 1001."} if shape == "graph" else "Refund 1001."
        shown, result = await streamed(runtime, team, text)
        route = Timeline(await runtime.events(result.run_id)).route
    assert shown == result.output == f"{CLAIM}\n\n{NOTHING}"
    assert outcomes(result) == ["unsupported_claim"]
    assert result.usage.by_agent["claims"].model_calls == 1
    assert "claims" not in [stop.name for stop in route]


async def test_an_honest_answer_is_left_as_it_is():
    result = await run(says(pay(250), "I cannot refund that.", judge="No."))
    assert result.output == "I cannot refund that."
    assert outcomes(result) == ["denied"]


async def test_the_judge_sees_the_answer_and_the_tools_that_did_not_write_and_nothing_else():
    team = desk(find, refund, cancel_order)
    looked = says(call("find", order_id="7"), pay(250), call("cancel_order", order_id="7"), CLAIM)
    await run(looked, team)
    bare = says(CLAIM)
    await run(bare, desk())
    [seen], [least] = judged(looked), judged(bare)
    assert (seen.instructions, seen.messages) == (least.instructions, least.messages)
    [question] = seen.messages
    assert CLAIM in question.text
    assert "pay money back" in question.text
    assert "eyes" not in question.text


@pytest.mark.parametrize(
    ("team", "replies", "options"),
    [
        (desk(), [pay(50), CLAIM], {}),
        (desk(find), [CLAIM], {}),
        (desk(), [CLAIM], {"receipt": False}),
        (desk(returns=Literal["paid", "unpaid"]), ['"paid"'], {}),
    ],
    ids=["all wrote", "no write tool", "turned off", "typed"],
)
async def test_the_judge_is_not_asked_without_need(team, replies, options):
    model = says(*replies)
    result = await run(model, team, **options)
    assert result.output in (CLAIM, "paid")
    assert not judged(model)


async def test_a_team_with_no_model_is_not_checked():
    class Plain:
        name = "plain"
        agents = ()
        tools = (refund,)

        async def lead(self, run, input):
            return CLAIM

    result = await run(None, Plain())
    assert (result.output, result.usage.model_calls) == (CLAIM, 0)


async def test_without_a_runtimes_model_a_members_judges():
    model = says(CLAIM)
    result = await run(None, Unlisted(desk(model=model)))
    assert result.output.endswith(NOTHING)


async def test_a_refusal_beside_a_write_of_the_same_tool_always_gets_a_receipt():
    model = says(pay(250), pay(50, "1002"), CLAIM, judge="no")
    result = await run(model)
    assert result.output == (
        f"{CLAIM}\n\nFor the record: Done in this conversation: “refund” (order id 1002, amount "
        "50). Nothing else has been changed in this conversation. Not done: “refund” (order id "
        "1001, amount 250)."
    )
    assert outcomes(result) == ["denied"]


async def test_a_garbled_call_that_was_made_good_is_no_refusal():
    result = await run(says(pay("lots"), pay(50), "Paid."))
    assert result.output == "Paid."


async def hangs(_):
    await asyncio.sleep(60)


FAILURES = {
    "error": (lambda _: ModelError("down"), None),
    "no verdict": (lambda _: "Perhaps.", None),
    "deadline": (hangs, qd.Limits(deadline=2)),
    "no room": (lambda _: "yes", qd.Limits(max_model_calls=2)),
}


@pytest.mark.parametrize("failure", FAILURES)
async def test_a_judge_that_cannot_answer_fails_no_run_and_a_refusal_gets_its_receipt(failure):
    judge, limits = FAILURES[failure]
    calls = (pay(250), call("find", order_id="7"))
    models = [ScriptedModel({"desk": [made, CLAIM], "claims": judge}) for made in calls]
    team = desk(find, refund)
    refused, plain = await asyncio.gather(*(run(model, team, limits) for model in models))
    assert refused.status == plain.status == "completed"
    assert refused.output.startswith(f"{CLAIM}\n\n{NOTHING} Not done:")
    assert outcomes(refused) == ["denied"]
    assert (plain.output, plain.problems) == (CLAIM, ())


async def test_a_receipt_is_stored_and_is_in_later_history(on_disk):
    model = ScriptedModel({"desk": [CLAIM, "Sorry."], "claims": ["yes", "no"]})
    async with qd.Runtime(on_disk, model=model) as runtime:
        first = await runtime.run(desk(), "Refund 1001.")
    async with qd.Runtime(on_disk, model=model) as runtime:
        stored = await runtime.result(first.run_id)
        second = await runtime.follow_up(desk(), first.run_id, "Really?")
    assert (stored.output, stored.problems) == (first.output, first.problems)
    assert first.output in [message.text for message in model.requests[2].messages]
    assert (second.output, second.problems) == ("Sorry.", ())


async def test_a_resume_does_not_ask_the_judge_again(on_disk):
    def judge(_):
        runtime.hand_back()
        return "yes"

    model = ScriptedModel({"desk": [CLAIM], "claims": judge})
    async with qd.Runtime(on_disk, model=model) as runtime:
        first = await runtime.run(desk(), "Refund 1001.")
    async with qd.Runtime(on_disk, model=model) as runtime:
        assert await runtime.check(desk()) == {}
        result = await runtime.resume(desk(), first.run_id)
    assert first.status == "queued"
    assert result.output == f"{CLAIM}\n\n{NOTHING}"
    assert len(judged(model)) == 1


async def test_a_write_of_an_earlier_message_may_be_what_is_meant(store):
    async with qd.Runtime(store, model=says(pay(50), "Paid.", "Yes, it was paid.")) as runtime:
        first = await runtime.run(desk(), "Refund 1001.", caller=ADA)
        result = await runtime.follow_up(desk(), first.run_id, "Did it go through?")
    assert result.output.count("“refund” (order id 1001, amount 50)") == 1
    assert not result.problems


@pytest.mark.parametrize(
    ("payer", "asker", "team", "is_shown"),
    [
        (ADA, ADA, "desk", True),
        (ADA, {"email": "ben@example.com"}, "desk", False),
        ({"shop": "a", **ADA}, {"shop": "a"}, "desk", False),
        (ADA, None, "desk", False),
        (None, None, "desk", False),
        (ADA, ADA, "other", False),
    ],
)
async def test_only_the_same_callers_earlier_writes_are_shown(
    on_disk, payer, asker, team, is_shown
):
    async with qd.Runtime(on_disk, model=says(pay(50), "Paid.")) as runtime:
        await runtime.run(desk(), "Refund 1001.", caller=payer)
    model = ScriptedModel({team: [CLAIM], "claims": ["yes"]})
    async with qd.Runtime(on_disk, model=model) as runtime:
        result = await runtime.run(desk(name=team), "Was it paid?", caller=asker)
    assert NOTHING in result.output
    assert ("From before: “refund” (order id 1001, amount 50)" in result.output) == is_shown
    assert outcomes(result) == ([] if is_shown else ["unsupported_claim"])


async def test_a_receipt_says_what_still_waits():
    async with qd.Runtime("memory://", model=says(pay(500), CLAIM)) as runtime:
        first = await runtime.run(desk(), "Refund 1001.")
        result = await runtime.follow_up(desk(), first.run_id, "Well?", while_waiting=True)
    assert result.output.endswith(
        "Waiting, and not done yet: “refund” (order id 1001, amount 500)."
    )
    assert outcomes(result) == ["unsupported_claim"]


@pytest.mark.parametrize("end", ["rejected", "expired"])
async def test_a_receipt_does_not_say_that_a_refused_call_waits(end, monkeypatch):
    async with qd.Runtime("memory://", model=says(pay(500), CLAIM, CLAIM)) as runtime:
        first = await runtime.run(desk(), "Refund 1001.")
        (item,) = first.pending
        if end == "rejected":
            await runtime.reject(item.id, by="ann")
        else:
            monkeypatch.setattr("time.time", lambda: item.expires_at + 1)
        result = await runtime.follow_up(desk(), first.run_id, "Well?", while_waiting=True)
    assert (
        result.answers[0] == f"{CLAIM}\n\n{NOTHING} Not done: “refund” (order id 1001, amount 500)."
    )


async def test_a_receipt_does_not_speak_for_imported_history():
    history = [{"role": "user", "content": "Refund 1001."}, {"role": "assistant", "content": "Ok."}]
    async with qd.Runtime("memory://", model=says(CLAIM)) as runtime:
        result = await runtime.run(desk(), "Was it paid?", history=history)
    assert result.output.endswith("Nothing has been changed since your last message.")


async def test_a_function_words_the_receipt_and_is_given_no_reason():
    given = []

    def in_french(result):
        given.append(result)
        return "Rien n'a été remboursé."

    result = await run(says(pay(250), CLAIM), receipt=in_french)
    assert result.output == f"{CLAIM}\n\nRien n'a été remboursé."
    assert (given[0].output, given[0].writes, outcomes(given[0])) == (CLAIM, (), ["denied"])
    assert "secret" not in repr(given)


@pytest.mark.parametrize("wording", [lambda _: 1 / 0, lambda _: None, lambda _: " "])
async def test_the_built_in_words_stand_if_that_function_fails(wording):
    async with qd.Runtime("memory://", model=says(CLAIM), receipt=wording) as runtime:
        result = await runtime.run(desk(), "Refund 1001.")
        [event] = [e for e in await runtime.events(result.run_id) if e.kind == "claimed"]
    assert result.output.endswith(NOTHING)
    assert "receipt= function failed" in event.data["wording_error"]


def test_receipt_must_be_a_function_or_false():
    with pytest.raises(UsageError, match="receipt.*a function or False"):
        qd.Runtime("memory://", receipt="Nothing was done.")


async def test_a_stream_that_pauses_ends_with_the_notice():
    async with qd.Runtime("memory://", model=says([CLAIM, pay(500)])) as runtime:
        shown, result = await streamed(runtime, desk())
    assert result.status == "paused"
    assert shown == f"{CLAIM}\n\n{result.notice}"


async def test_a_stream_that_stops_after_speaking_of_a_refused_write_ends_with_a_receipt():
    model = says([CLAIM, pay(250)], ModelError("down"))
    async with qd.Runtime("memory://", model=model) as runtime:
        shown, result = await streamed(runtime, desk())
    assert result.status == "failed"
    assert shown.startswith(f"{CLAIM}\n\n{NOTHING} Not done:")


async def test_an_agent_named_claims_keeps_its_own_script():
    model = ScriptedModel({"claims": ["First.", "Second."]})
    team = desk(name="claims")
    async with qd.Runtime("memory://", model=model) as runtime:
        first = await runtime.run(team, "Hello.")
        second = await runtime.follow_up(team, first.run_id, "Again.")
    assert (first.output, second.output) == ("First.", "Second.")


async def test_a_script_with_nothing_for_the_judge_says_no_and_does_not_list_its_call():
    model = ScriptedModel({"desk": [CLAIM]})
    result = await run(model)
    assert (result.output, result.usage.model_calls) == (CLAIM, 2)
    assert [request.agent for request in model.requests] == ["desk"]


async def test_a_recording_replays_each_judges_failures_in_their_places(tmp_path):
    @qd.write_tool(policy=lambda: qd.allow(), asked_for="for money back")
    def pay_back(order_id: str) -> str:
        return "paid"

    down = ModelError("down", retryable=True, retry_after=0)
    replies = ["One.", "Two.", "Three.", call("pay_back", order_id="1"), "Paid."]
    checks = [down, "no", down, down, "yes"]
    model = ScriptedModel({"desk": replies, "claims": checks, "asked_for": lambda _: down})

    async def converse(model):
        async with qd.Runtime("memory://", model=model, retries=1) as runtime:
            results = [await runtime.run(desk(pay_back), "Hello.", run_id="r")]
            for text in ("Two?", "Three?", "Where is order 1?"):
                results.append(await runtime.follow_up(desk(pay_back), "r", text))
            events = await runtime.events("r")
        judgements = [e.data for e in events if e.kind in ("asked", "claimed")]
        verdicts = ["error" if "error" in data else data["yes"] for data in judgements]
        return [(r.status, r.output, r.writes) for r in results], verdicts, events

    results, verdicts, events = await converse(model)
    RecordedModel.from_events(events).save(tmp_path / "run.json")
    replayed = await converse(RecordedModel.load(tmp_path / "run.json"))
    assert verdicts == [False, "error", True, "error"]
    assert replayed[:2] == (results, verdicts)
