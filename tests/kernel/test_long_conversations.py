import pytest

import quarterdeck as qd
from quarterdeck.errors import ModelError
from quarterdeck.teams import History
from quarterdeck.testing import ScriptedModel, call
from tests.till import Till, pay

WINDOW = 10_000


def size(request):
    return sum(len(message.text) for message in request.messages)


def small(reply):
    def answer(request):
        return ModelError("no", too_long=True) if size(request) > WINDOW else reply(request)

    return ScriptedModel({"action": answer, "supervisor": answer})


@pytest.mark.parametrize("supervised", [False, True])
async def test_the_oldest_exchanges_are_left_out_and_the_window_is_remembered(supervised):
    model, team = small(lambda request: "word " * 300), qd.Agent("action", "Help.")
    runtime, team = qd.Runtime(model=model), qd.Supervisor([team]) if supervised else team
    await runtime.run(team, "Message 0", run_id="r")
    for number in range(1, 20):
        assert (await runtime.follow_up(team, "r", f"Message {number}")).status == "completed"
    first, *rest = (m.text for m in model.requests[-1].messages if m.role == "user")
    assert "left out" in first and rest[-2:] == ["Message 18", "Message 19"]
    assert sum(size(request) > WINDOW for request in model.requests) == 1


async def test_an_oversized_result_is_cut_and_a_resume_goes_the_same_way(store):
    @qd.read_tool
    def export() -> str:
        return "first\n" + "row\n" * 20_000 + "last"

    def reply(request):
        last = request.messages[-1]
        return {"": call("export"), "export": pay(500)}.get(last.name, "Paid.")

    till, model = Till(), small(reply)
    agent = qd.Agent("action", "Pay.", tools=[export, till.refund])
    result = await (runtime := qd.Runtime(store, model=model)).run(agent, "Go.", run_id="r")
    await runtime.approve(result.pending[0].id, by="ops")
    before = len(model.requests)
    assert (await runtime.resume(agent, "r")).output == "Paid."
    (request,) = model.requests[before:]
    text = request.messages[2].text
    assert text.startswith("first") and text.endswith("last") and "left out" in text
    assert till.paid == [500]


async def test_a_message_that_can_never_fit_fails_alone_and_is_never_cut():
    model, agent = small(lambda request: "Fine."), qd.Agent("action", "Help.")
    runtime = qd.Runtime(model=model)
    assert (await runtime.run(agent, "x" * 50_000, run_id="r")).status == "failed"
    assert len(model.requests) == 1
    assert (await runtime.follow_up(agent, "r", "Sorry.")).output == "Fine."


async def test_a_summary_builds_on_the_last_one():
    asked = []

    def reply(request):
        if not request.instructions.startswith("Summarise"):
            return "Fine."
        asked.append(request.messages[0].text)
        return f"Summary {len(asked)}"

    agent = qd.Agent("action", "Help.", history=History(last=1, summarise=True))
    runtime = qd.Runtime(model=(model := small(reply)))
    imported = [{"role": "user", "content": f"Old {n}"} for n in range(3)]
    await runtime.run(agent, "New 0", run_id="r", history=imported)
    for number in range(1, 4):
        await runtime.follow_up(agent, "r", f"New {number}")
    names = ["Old 0", "Old 1", "Old 2", "New 0", "New 1", "Summary 1", "Summary 2", "Summary 3"]
    assert [[name for name in names if name in text] for text in asked] == [
        ["Old 0", "Old 1"], ["Old 2", "Summary 1"], ["New 0", "Summary 2"], ["New 1", "Summary 3"],
    ]  # fmt: skip
    assert "Summary 4" in model.requests[-1].messages[0].text
