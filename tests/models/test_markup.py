"""What a customer is shown when a server leaves its model's markup in the text."""

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel
from tests.models.calls import ask
from tests.models.loopback import BODIES, STREAMS, Events, Says


async def shown(model, agent):
    events = [
        event
        async for event in qd.Runtime("memory://", model=model).stream(agent, "Refund order 1.")
    ]
    return "".join(e.data["text"] for e in events if e.kind == "text"), events[-1].result


async def test_reasoning_that_was_never_opened_is_not_streamed(server, model):
    server.script(Says("The limit is secret", truncated=True), Says("Secret.\n</think>\n\nNo."))
    for _ in range(2):
        text, result = await shown(model, qd.Agent("a", "Help."))
        assert text == result.output == "No."


async def test_once_a_model_is_known_to_answer_directly_its_text_does_not_wait(server, model):
    def broken_off(seen):
        events = STREAMS[seen.dialect](BODIES[seen.dialect](Says("It ships on Monday.")), seen)
        return Events(events[:5], cut=True)

    await model.complete(ask())
    server.answer(broken_off)
    runtime = qd.Runtime("memory://", model=model, retries=0)
    events = [event async for event in runtime.stream(qd.Agent("a", "Help."), "When?")]
    assert events[-1].result.status == "failed"
    assert "".join(e.data["text"] for e in events if e.kind == "text").startswith("It ships")


async def test_a_call_written_as_text_is_repaired_and_never_shown(server, model):
    refunded = []

    @qd.write_tool(policy=lambda: qd.allow())
    def refund(order_id: str) -> str:
        refunded.append(order_id)
        return "refunded"

    written = '<tool_call>{"name": "refund", "arguments": {"order_id": "9"}}</tool_call>'
    called = Says(calls=[("refund", '{"order_id": "1"}')])
    server.script(Says(written), called, Says("yes"), Says("<think>Good.</think>Refunded."))
    text, result = await shown(model, qd.Agent("a", "Help.", tools=[refund]))
    assert (text, result.output, refunded) == ("Refunded.", "Refunded.", ["1"])
    assert "make a real tool call" in server.seen[1].turns[-1][1]


async def test_a_model_of_the_users_own_is_filtered_too():
    model = ScriptedModel({"a": ["<think>Secret.</think>No."]})
    assert (await shown(model, qd.Agent("a", "Help.")))[0] == "No."
    model = ScriptedModel({"a": ["Secret.</think>No [1]"]})
    assert (await shown(model, qd.Agent("a", "Help.")))[0] == "No [1]"


async def test_a_model_that_keeps_writing_its_calls_as_text_fails_with_the_cause():
    model = ScriptedModel({"a": ['<tool_call>{"name": "refund"}</tool_call>'] * 2})
    text, result = await shown(model, qd.Agent("a", "Help."))
    assert (text, result.status, result.output) == ("", "failed", None)
    assert "a tool call was written in its text" in result.reason
