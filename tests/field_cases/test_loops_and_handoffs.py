"""Teams that go round in circles, and replies that do several things at once."""

import json

import pytest

import quarterdeck as qd
from quarterdeck.teams import History
from quarterdeck.testing import ScriptedModel, hand_off
from tests.models.loopback import PROVIDERS, Loopback, Says


@qd.read_tool
async def lookup(order: str) -> str:
    return f"found {order}"


def looks_up(order):
    return "lookup", json.dumps({"order": order})


def hands_to(agent):
    return "hand_off", json.dumps({"agent": agent, "reason": "over to you"})


@pytest.mark.parametrize("nested", [False, True], ids=["alone", "as a node"])
async def test_two_agents_that_pass_the_buck_stop_at_the_cap(start, run_id, nested):
    team = qd.Handoffs([qd.Agent("a", "Help."), qd.Agent("b", "Help.")], max_handoffs=4)
    if nested:
        team = qd.Graph(dict, nodes={"desk": team}, start="desk", edges={"desk": qd.END})
    model = ScriptedModel({"a": lambda _: hand_off("b"), "b": lambda _: hand_off("a")})
    result = await start(model=model).run(team, "help", run_id=run_id)
    assert result.status == "budget_exhausted"
    assert "max_handoffs=4" in result.reason and "b → a → b" in result.reason
    later = start()
    replies = [event.agent for event in await later.events(run_id) if event.kind == "model_reply"]
    assert (replies, (await later.result(run_id)).usage) == (list("ababa"), result.usage)
    assert result.usage.model_calls == 5


async def test_a_supervisor_that_repeats_itself_is_answered_each_time_and_stopped(server, model):
    again = Says(calls=[("delegate", '{"reason":"to know","worker":"a","task":"Look."}')])
    server.answer(lambda seen: again if seen.tools else Says("It shipped."))
    result = await qd.Runtime(model=model).run(qd.Supervisor([qd.Agent("a", "Look.")]), "Order 7?")
    *_, call, answer = server.seen[2].turns
    assert answer == ("result", call[1], "It shipped.")
    assert (result.status, result.output) == ("blocked", None)
    assert "No progress" in result.reason


@pytest.mark.parametrize(
    "history",
    [
        History(),
        History(keep=lambda messages: messages[-2:]),
        History(keep=lambda messages: [m for m in messages if m.name != "hand_off"]),
        History(keep=lambda messages: [m for m in messages if m.role != "assistant"]),
    ],
    ids=["whole", "its end", "no transfers", "no calls"],
)
async def test_a_crowded_reply_leaves_no_call_unanswered_now_or_later(server, model, history):
    team = qd.Handoffs([qd.Agent(name, name, tools=[lookup], history=history) for name in "abc"])
    crowded = [looks_up("1"), hands_to("b"), looks_up("2"), hands_to("c")]
    back = Says(calls=[hands_to("a")])
    server.script(
        Says("4417 checks out.", crowded, opaque="sig"), Says("Sent."), back, Says("Bye.")
    )
    async with qd.Runtime(model=model) as runtime:
        first = await runtime.run(team, "Where is 4417?", run_id="r")
        results = [e.data for e in await runtime.events("r") if e.kind == "tool_result"]
        second = await runtime.follow_up(team, "r", "Thanks.")
    assert (first.owner, second.owner, second.output, server.refused) == ("b", "a", "Bye.", [])
    assert sorted(data["call_id"] for data in results) == [f"call_{n}" for n in (1, 2, 3, 4)]
    assert "Not taken" in results[-1]["result"]
    assert [seen.instructions[0] for seen in server.seen] == list("abba")
    for text in ("Where is 4417?", "4417 checks out.", "found 1", "found 2"):
        assert text in server.seen[1].text


@pytest.mark.parametrize("other_provider", PROVIDERS)
async def test_a_providers_private_field_does_not_travel_with_a_handoff(
    server, model, other_provider
):
    signed = Says(calls=[looks_up("1")], opaque="signature")
    server.script(signed, Says(calls=[hands_to("b")], opaque="signature"))
    with Loopback() as other:
        a = qd.Agent("a", "Look.", tools=[lookup], model=model)
        team = qd.Handoffs([a, qd.Agent("b", "Answer.", model=other.model(other_provider))])
        runtime = qd.Runtime("memory://")
        await runtime.run(team, "Order 1?", run_id="r")
        assert (await runtime.follow_up(team, "r", "Sure?")).output == "ok"
    assert "signature" in server.seen[1].text
    assert ["signature" in seen.text for seen in other.seen] == [False, False]
