"""Who may settle a confirmation or an approval that needs a role, by each way in."""

import asyncio
import contextlib

import pytest
from a2a.types import TaskState
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict
from standardwebhooks import Webhook as Verifier

import quarterdeck as qd
from quarterdeck.integrations.a2a import RemoteAgent
from tests import parcels
from tests.serve.serving import Client, serving, until
from tests.serve.test_a2a import connect, get, send
from tests.serve.test_webhook import SECRET, receiver


@pytest.fixture
async def served():
    async with serving(team=parcels.team) as server:
        yield server


async def decide(client, item, action="approve", **body):
    return (await client.post(f"/api/pending/{item['id']}/{action}", json=body)).status_code


@contextlib.asynccontextmanager
async def approver(served, name, **options):
    async with Client(served.url, served.tokens.create(name, ["approve"], **options)) as client:
        yield client


@pytest.mark.parametrize("who", ["shop", "maria"])
async def test_the_submitter_or_an_approver_confirms_with_no_edit(served, who):
    run = await served["shop"].run("Where is order 4417?")
    [item] = run["pending"]
    item = (await served["auditor"].read(f"/api/pending/{item['id']}"))["item"]
    assert (item["kind"], item["sources"]["address"][0]["field"]) == ("confirmation", "note")
    for stranger in ("other shop", "auditor"):
        assert await decide(served[stranger], item) == 403
        assert await decide(served[stranger], item, "reject") == 403
    assert await decide(served[who], item, args={"address": "1 High Street"}) == 422
    assert await decide(served[who], item) == 200
    [write] = (await served["auditor"].settled(run["run_id"]))["writes"]
    assert write["args"]["address"] == parcels.ADDRESS
    assert await decide(served[who], item, "reject") == 409


async def test_the_submitter_declines_and_the_run_goes_on(served):
    run = await served["shop"].run("Where is order 4417?")
    assert await decide(served["shop"], run["pending"][0], "reject") == 200
    run = await served["auditor"].settled(run["run_id"])
    assert (run["output"], run["writes"]) == ("Left as it was.", [])


async def test_an_approval_needs_two_people_whose_tokens_hold_the_role(served):
    shop = served["shop"]
    run = await shop.run("Order 4417 is urgent")
    assert await decide(shop, run["pending"][0]) == 200
    [item] = (await served["auditor"].settled(run["run_id"]))["pending"]
    assert (item["kind"], item["role"], item["approvals"]) == ("approval", "finance", 2)
    assert [await decide(shop, item), await decide(shop, item, "reject")] == [403, 403]
    assert [await decide(served[name], item) for name in ("maria", "owner")] == [403, 403]
    assert await decide(served["maria"], item, roles=["finance"]) == 422
    finance = {"approver_roles": ["finance"]}
    async with (
        approver(served, "omar", **finance) as omar,
        approver(served, "omar's phone", person="omar", **finance) as phone,
        approver(served, "ana", **finance) as ana,
    ):
        assert [await decide(each, item) for each in (omar, omar, phone)] == [200, 409, 409]
        csrf = (await served[None].post("/sign-in", json={"code": link(served, "omar")})).json()
        served[None].headers["X-CSRF-Token"] = csrf["csrf"]
        assert await decide(served[None], item) == 409
        [item] = (await ana.settled(run["run_id"]))["pending"]
        assert item["approved_by"] == ["omar"]
        assert await decide(ana, item) == 200
    [write] = (await served["auditor"].settled(run["run_id"]))["writes"]
    assert write["approvers"] == ["omar", "ana"]


def link(served, name):
    return served.tokens.link(name, served.url).partition("#code=")[2]


async def test_a_webhook_announces_the_confirmation_and_then_the_approval():
    async with (
        receiver(content=True) as (hook, webhook),
        serving(team=parcels.team, webhook=webhook) as served,
    ):
        [item] = (await served["shop"].run("Order 4417 is urgent"))["pending"]
        await until(lambda: hook.got)
        await decide(served["shop"], item)
        await until(lambda: len(hook.got) == 2)
    first, second = (
        Verifier(SECRET).verify(body, headers)["data"] for *_, headers, body in hook.got
    )
    assert (first["kind"], first["item_id"], first["reason"]) == (
        "confirmation", item["id"], item["reason"],
    )  # fmt: skip
    assert "waiting for approval" in second["notice"] and "costs" not in second["notice"]
    assert (second["kind"], second["role"], second["approvals"]) == ("approval", "finance", 2)


async def test_an_a2a_task_needs_input_but_no_message_confirms(served):
    client = await connect(served, "owner")
    task = await send(client, "Where is order 4417?")
    about = MessageToDict(task.metadata)
    assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    assert about["quarterdeck/waiting_for"] == "confirmation"
    assert parcels.ADDRESS in task.status.message.parts[0].text
    with pytest.raises(errors.UnsupportedOperationError, match="never an approval or a confirm"):
        await send(client, "Yes, I confirm.", task_id=task.id)
    with pytest.raises(errors.InvalidParamsError):
        await send(client, f"Yes, send it to {parcels.ADDRESS}.", context_id=task.context_id)
    assert (await served.runtime.result(task.id)).writes == ()
    assert await decide(served["owner"], {"id": about["quarterdeck/item"]}) == 200
    await served["owner"].settled(task.id)
    assert (await get(client, task)).artifacts[0].parts[0].text == "Done."


async def test_a_remote_agent_waits_for_a_confirmation_and_never_answers_it(served):
    worker = RemoteAgent("far", served.url, token=served.secrets["shop"], read_only=True)
    async with qd.Runtime("memory://") as runtime:
        running = asyncio.create_task(runtime.run(worker, "Where is order 4417?"))
        [item] = await until(served.runtime.pending)
        await asyncio.wait([running], timeout=0.7)
        assert not running.done() and await served.runtime.pending() == [item]
        assert await decide(served["maria"], {"id": item.id}, "reject") == 200
        assert (await running).output == "Left as it was."
