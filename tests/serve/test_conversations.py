"""Going on with a conversation while a write waits, and runs that a guard keeps."""

import pytest
from a2a.types import TaskState
from google.protobuf.json_format import MessageToDict

from quarterdeck.serve import shapes
from tests import parcels
from tests.serve import desk
from tests.serve.serving import serving
from tests.serve.test_a2a import connect, get, output, send
from tests.serve.test_confirmations import decide

WHILE_WAITING = {"quarterdeck/while_waiting": True}


@pytest.fixture
async def chat():
    async with serving(team=parcels.team) as server:
        yield server


async def test_a_message_is_answered_and_streamed_while_a_write_waits(chat):
    shop = chat["shop"]
    first = await shop.run("Where is order 4417?")
    run_id, [item] = first["run_id"], first["pending"]
    seen, path = len(await chat.runtime.events(run_id)), f"/api/runs/{run_id}/messages"
    refused = await shop.post(path, json={"input": "Hello?"})
    assert refused.status_code == 409 and "while_waiting" in refused.text
    request = {
        "json": {"input": "Hello?", "while_waiting": True},
        "headers": {"Idempotency-Key": "1"},
    }
    assert [(await shop.post(path, **request)).status_code for _ in range(2)] == [202, 200]
    *_, ending, end = [frame["data"] async for frame in shop.events(run_id, after=seen)]
    assert ending["data"]["answered"] and end.keys() == shapes.OwnRun.model_fields.keys()
    assert (end["status"], end["output"], end["pending"]) == ("paused", "We open at nine.", [item])
    assert parcels.ADDRESS in end["notice"]
    assert await decide(shop, item) == 200
    run = await chat["auditor"].settled(run_id)
    assert (run["status"], run["output"], len(run["writes"])) == ("completed", "Done.", 1)
    assert await decide(shop, item, "withdraw") == 409


async def test_only_the_submitter_withdraws_a_call_even_once_it_is_approved(served):
    await served.runtime.freeze(by="ops")
    run = await served["shop"].run("refund 500")
    [item] = run["pending"]
    assert await decide(served["maria"], item) == 200
    strangers = [await decide(served[name], item, "withdraw") for name in ("other shop", "owner")]
    assert strangers == [404, 403]
    await served["shop"].settled(run["run_id"])
    assert await decide(served["shop"], item, "withdraw") == 200
    await served.runtime.unfreeze(by="ops")
    assert (await served["shop"].settled(run["run_id"]))["status"] == "completed"
    assert served.shop.ledger == []


async def test_each_a2a_task_of_one_conversation_keeps_its_own_state(chat):
    client = await connect(chat)
    first = await send(client, "Where is order 4417?")
    second = await send(client, "Hello?", context_id=first.id, metadata=WHILE_WAITING)
    assert (second.status.state, output(second)) == (
        TaskState.TASK_STATE_COMPLETED,
        "We open at nine.",
    )
    assert await get(client, first) == first
    await decide(chat["shop"], {"id": MessageToDict(first.metadata)["quarterdeck/item"]})
    await chat["shop"].settled(first.id)
    assert (output(await get(client, first)), await get(client, second)) == ("Done.", second)


async def test_an_a2a_task_is_cancelled_when_a_later_message_withdraws_its_call(chat):
    client = await connect(chat)
    first = await send(client, "Where is order 4417?")
    second = await send(client, "Stop that.", context_id=first.id, metadata=WHILE_WAITING)
    assert output(second) == "Left as it was."
    assert (await get(client, first)).status.state == TaskState.TASK_STATE_CANCELED


async def test_an_a2a_task_says_that_it_waits_for_a_freeze_to_be_lifted(served):
    await served.runtime.freeze(by="ops")
    task = await send(await connect(served), "refund 5")
    assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    assert MessageToDict(task.metadata)["quarterdeck/waiting_for"] == "unfreeze"


async def test_a_guards_call_is_edited_here_and_left_for_its_application(chat, caplog):
    maria, args = chat["maria"], {"order_id": "4417", "amount": 500}
    ours = await chat["shop"].run("Hello")
    async with (
        chat.runtime.guard([desk.refund], run_id="chat") as guard,
        chat.runtime.guard([desk.refund], run_id="far", name="another server's") as other,
    ):
        await guard.call("refund", args, call_id="1")
        hidden = (await other.call("refund", args)).pending
        [item] = (await maria.read("/api/pending"))["pending"]
        assert await decide(maria, {"id": hidden.id}) == 404
        assert [row["item"] for row in (await maria.read("/api/inbox"))["items"]] == [item]
        first = await maria.read("/api/runs", limit=1)
        rest = await maria.read("/api/runs", after=first["next"])
        assert [run["run_id"] for run in first["runs"] + rest["runs"]] == ["chat", ours["run_id"]]
        assert (await maria.read(f"/api/pending/{item['id']}"))["open"]
        assert await decide(maria, item, args={"amount": 200}) == 200
        await chat["shop"].run("Hello")
        assert (chat.shop.ledger, caplog.text) == ([], "")
        assert (await guard.call("refund", args, call_id="1")).status == "ok"
    assert chat.shop.ledger == [("4417", 200, "maria")]
