"""What HTTP and A2A say of a conversation that was cancelled, or whose messages end together."""

import pytest
from a2a import types
from a2a.types import TaskState as State
from a2a.utils import errors

import quarterdeck as qd
from quarterdeck.serve import shapes
from quarterdeck.testing import ScriptedModel, call
from tests.serve import desk
from tests.serve.serving import serving
from tests.serve.test_a2a import connect, output, send


@pytest.mark.parametrize("while_waiting", [False, True])
async def test_a_message_to_a_cancelled_run_is_refused_and_pays_nothing(served, while_waiting):
    shop = served["shop"]
    run_id = (await shop.run("refund 500"))["run_id"]
    (await shop.post(f"/api/runs/{run_id}/cancel")).raise_for_status()
    before = await served.runtime.events(run_id)

    body = {"input": "refund 5", "while_waiting": while_waiting}
    refused = await shop.post(f"/api/runs/{run_id}/messages", json=body)
    assert (refused.status_code, refused.json()["error"]) == (409, "Conflict")
    assert "was cancelled, so it takes no further message" in refused.json()["detail"]

    metadata = {"quarterdeck/while_waiting": while_waiting}
    with pytest.raises(errors.InvalidParamsError, match="was cancelled, so it takes no further"):
        await send(await connect(served), "refund 5", context_id=run_id, metadata=metadata)

    assert (await shop.settled(run_id))["status"] == "cancelled"
    assert await served.runtime.events(run_id) == before
    assert served.shop.ledger == []


def pays_what_is_asked(request):
    last = request.messages[-1]
    if last.role == "tool":
        return last.text
    order_id, amount = last.text.split()
    return call("refund", order_id=order_id, amount=amount)


async def test_a_resume_that_finishes_two_messages_gives_each_its_answer(tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    team = qd.Agent("desk", "Help.", tools=[desk.refund])
    model = ScriptedModel({"desk": pays_what_is_asked})
    # Both are approved before the server starts, so that it finishes them in one go.
    async with qd.Runtime(store, model=model) as runtime:
        await runtime.run(team, "1001 200", run_id="r", origin="shop")
        second = await runtime.follow_up(team, "r", "1002 300", while_waiting=True)
        await runtime.approve(second.pending[-1].id, by="ada")  # confirms a second such call
        for item in (await runtime.resume(team, "r")).pending:
            await runtime.approve(item.id, by="maria")

    async with serving(store, team=team, model=model) as served:
        run = await served["auditor"].settled("r")
        client = await connect(served)
        tasks = [await client.get_task(types.GetTaskRequest(id=id)) for id in ("r", "r~1")]
        rows = (await served["shop"].read("/api/timelines/r"))["rows"]

    answers = ["Refunded 200.", "Refunded 300."]
    assert (run["status"], sorted(run["answers"]), len(run["writes"])) == ("completed", answers, 2)
    assert run["output"] == "\n\n".join(run["answers"])
    assert run.keys() == shapes.Run.model_fields.keys()
    assert [task.status.state for task in tasks] == [State.TASK_STATE_COMPLETED] * 2
    assert [output(task) for task in tasks] == answers
    assert [row["data"]["output"] for row in rows if row["kind"] == "ending"] == run["answers"]
