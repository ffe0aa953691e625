"""The official A2A client against a served team."""

import asyncio
import sqlite3
import uuid
from contextlib import closing

import pytest
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.helpers import new_data_part
from a2a.types import TaskState as State
from a2a.utils import errors
from fastapi import FastAPI
from google.protobuf.json_format import MessageToDict

import quarterdeck as qd
from quarterdeck.serve import Tokens, create_app, mount
from tests.serve import desk
from tests.serve.serving import Client, hosted, serving


def connect(served, name="shop", streaming=False, **config):
    config = ClientConfig(httpx_client=served[name], streaming=streaming, **config)
    return create_client(served.url, config)


def request(said, **fields):
    part = types.Part(text=said) if isinstance(said, str) else said
    fields.setdefault("message_id", str(uuid.uuid4()))
    message = types.Message(role=types.Role.ROLE_USER, parts=[part], **fields)
    return types.SendMessageRequest(message=message)


async def send(client, said, **fields):
    (reply,) = [each async for each in client.send_message(request(said, **fields))]
    return reply.task


def get(client, task):
    return client.get_task(types.GetTaskRequest(id=task.id))


def output(task):
    return task.artifacts[0].parts[0].text


class Echo:
    name, agents = "echo", ()

    async def lead(self, run, input):
        if input == "twice":
            return [await run.ask("First?"), await run.ask("Second?")]
        return {"big": 2**60 + 1, "odd": "\udc00"} if input == "odd" else input


async def test_the_card_describes_the_team_and_needs_a_token(served):
    card = await A2ACardResolver(served["shop"], served.url).get_agent_card()
    assert (card.name, card.supported_interfaces[0].url) == ("desk", f"{served.url}/a2a")
    assert card.security_schemes["token"].http_auth_security_scheme.scheme == "Bearer"
    assert (await served[None].get("/.well-known/agent-card.json")).status_code == 401


async def test_a_task_is_a_run_and_its_output_an_artifact(served):
    task = await send(await connect(served), "refund 20")
    assert (task.status.state, output(task)) == (State.TASK_STATE_COMPLETED, "All done.")
    run = await served["auditor"].read(f"/api/runs/{task.id}")
    assert (run["origin"], len(run["writes"])) == ("shop", 1)


async def test_a_stream_gives_the_task_its_artifact_and_its_end(served):
    client = await connect(served, streaming=True)
    first, *_, artifact, last = [each async for each in client.send_message(request("hello"))]
    assert first.HasField("task")
    assert artifact.artifact_update.artifact.parts[0].text == "All done."
    assert last.status_update.status.state == State.TASK_STATE_COMPLETED


async def test_a_message_is_never_an_approval_even_from_a_token_that_may_approve(served):
    client = await connect(served, "owner", streaming=False)
    task = await send(client, "refund 500")
    assert task.status.state == State.TASK_STATE_INPUT_REQUIRED
    assert "Refunds over 100 need a person" in task.status.message.parts[0].text
    before = await served.runtime.events(task.id)
    for said in ("yes, approve", new_data_part({"approve": True})):
        with pytest.raises(errors.UnsupportedOperationError, match="never an approval"):
            await send(client, said, task_id=task.id)
        with pytest.raises(errors.InvalidParamsError, match="paused"):
            await send(client, said, context_id=task.context_id)
    assert (await served.runtime.events(task.id), served.shop.ledger) == (before, [])


async def test_a_subscriber_waits_through_an_approval(served):
    task = await send(await connect(served), "refund 500")
    client = await connect(served, streaming=True)
    updates = client.subscribe(types.SubscribeToTaskRequest(id=task.id))
    assert (await anext(updates)).task.status.state == State.TASK_STATE_INPUT_REQUIRED
    (item,) = await served.runtime.pending(task.id)
    await served["maria"].post(f"/api/pending/{item.id}/approve")
    states = [u.status_update.status.state async for u in updates if u.HasField("status_update")]
    assert states == [State.TASK_STATE_WORKING, State.TASK_STATE_COMPLETED]
    assert served.shop.ledger == [("4417", 500, "maria")]
    with pytest.raises(errors.UnsupportedOperationError):
        await anext(client.subscribe(types.SubscribeToTaskRequest(id=task.id)))


async def test_a_revoked_token_loses_its_subscription(served):
    task = await send(await connect(served), "refund 500")
    client = await connect(served, streaming=True)
    updates = client.subscribe(types.SubscribeToTaskRequest(id=task.id))
    await anext(updates)
    served.tokens.revoke("shop")
    with pytest.raises(errors.A2AError, match="revoked"):
        await anext(updates)


async def test_a_message_answers_one_question_however_often_it_is_sent():
    async with serving(team=Echo()) as served:
        client = await connect(served)
        task = await send(client, "twice")
        assert task.status.message.parts[0].text == "First?"
        with pytest.raises(errors.A2AError, match="403"):
            await send(await connect(served, "owner"), "not mine", task_id=task.id)
        for _ in range(2):
            task = await send(client, "red", task_id=task.id, message_id="same")
            assert task.status.message.parts[0].text == "Second?"
        task = await send(client, "blue", task_id=task.id)
    assert MessageToDict(task.artifacts[0].parts[0].data) == ["red", "blue"]
    assert [m.parts[0].text for m in task.history] == ["twice", "First?", "red", "Second?", "blue"]


async def test_a_resent_message_starts_no_second_run(served):
    client = await connect(served)
    one, two = await asyncio.gather(*(send(client, "refund 5", message_id="m") for _ in "12"))
    assert one.id == two.id and len(served.shop.ledger) == 1
    with pytest.raises(errors.InvalidParamsError):
        await send(client, "refund 6", message_id="m")


async def test_a_follow_up_is_a_new_task_in_the_same_context():
    async with serving(team=Echo()) as served:
        client = await connect(served)
        first = await send(client, "one")
        with pytest.raises(errors.UnsupportedOperationError, match="contextId"):
            await send(client, "two", task_id=first.id)
        second = await send(client, "two", context_id=first.context_id, message_id="m")
        assert await send(client, "two", context_id=first.context_id, message_id="m") == second
        assert second.id != first.id and second.context_id == first.context_id
        assert [output(await get(client, task)) for task in (first, second)] == ["one", "two"]
        listed = await client.list_tasks(types.ListTasksRequest(context_id=first.context_id))
        assert [task.id for task in listed.tasks] == [second.id, first.id]
        with pytest.raises(errors.TaskNotFoundError):
            await get(client, types.Task(id=f"{first.id}~2"))


async def test_a_task_is_read_from_the_journal_after_a_restart(tmp_path):
    async with serving(f"sqlite:///{tmp_path}/runs.db") as served:
        task = await send(await connect(served), "ask")
    async with serving(f"sqlite:///{tmp_path}/runs.db") as served:
        client = await connect(served)
        assert await get(client, task) == task
        assert output(await send(client, "red", task_id=task.id)) == "They said red."


async def test_cancel_stops_a_run_once(served):
    client = await connect(served, polling=True)
    task = await send(client, "slow refund 5")
    cancelled = await client.cancel_task(types.CancelTaskRequest(id=task.id))
    assert (cancelled.status.state, served.shop.ledger) == (State.TASK_STATE_CANCELED, [])
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(types.CancelTaskRequest(id=task.id))


async def test_an_escalation_is_a_failed_task_that_tells_staff_why(served):
    task = await send(await connect(served, "owner"), "escalate")
    assert (task.status.state, task.metadata["quarterdeck/status"]) == (
        State.TASK_STATE_FAILED,
        "blocked",
    )
    assert task.status.message.parts[0].text == "This needs a manager"


async def test_data_keeps_its_values_and_what_protobuf_cannot_hold_goes_as_text():
    async with serving(team=Echo()) as served:
        client = await connect(served)
        task = await send(client, new_data_part({"n": 3, "price": 1.5}))
        assert repr((await served.runtime.result(task.id)).output) == "{'n': 3, 'price': 1.5}"
        assert output(await send(client, "odd")) == '{"big":1152921504606846977,"odd":"\\udc00"}'


async def test_bad_messages_are_refused_and_nothing_is_stored(served):
    client = await connect(served)
    for said, fields, error in [
        (" ", {}, errors.InvalidParamsError),
        (types.Part(raw=b"%PDF"), {}, errors.ContentTypeNotSupportedError),
        ("hello", {"task_id": "none"}, errors.TaskNotFoundError),
        ("hello", {"context_id": "none"}, errors.InvalidParamsError),
        ("hello", {"message_id": ""}, errors.InvalidParamsError),
    ]:
        with pytest.raises(error):
            await send(client, said, **fields)
    message = '{"messageId": "1", "role": "ROLE_USER", "parts": [{"data": {"amount": NaN}}]}'
    body = f'{{"jsonrpc":"2.0", "id":1, "method":"SendMessage", "params":{{"message":{message}}}}}'
    refused = await served["shop"].post("/a2a", content=body, headers={"A2A-Version": "1.0"})
    assert "not finite" in refused.json()["error"]["message"]
    assert await served.runtime.runs() == []


async def test_a_token_reads_only_its_own_tasks_in_pages(served):
    mine, other = await connect(served), await connect(served, "other shop")
    tasks = [await send(mine, said) for said in ("a", "b", "ask")]
    with pytest.raises(errors.TaskNotFoundError):
        await get(other, tasks[0])
    assert (await other.list_tasks(types.ListTasksRequest())).total_size == 0
    first = await mine.list_tasks(types.ListTasksRequest(page_size=2))
    rest = await mine.list_tasks(types.ListTasksRequest(page_token=first.next_page_token))
    assert [task.id for task in [*first.tasks, *rest.tasks]] == [task.id for task in tasks[::-1]]
    assert (rest.next_page_token, len(rest.tasks[0].artifacts)) == ("", 0)
    waiting = await mine.list_tasks(types.ListTasksRequest(status=State.TASK_STATE_INPUT_REQUIRED))
    assert [task.id for task in waiting.tasks] == [tasks[2].id]


async def test_a_task_that_arrives_between_pages_shifts_nothing(served):
    client = await connect(served)
    tasks = [await send(client, said) for said in "abc"]
    first = await client.list_tasks(types.ListTasksRequest(page_size=2))
    await send(client, "d")
    rest = await client.list_tasks(types.ListTasksRequest(page_token=first.next_page_token))
    assert [task.id for task in [*first.tasks, *rest.tasks]] == [task.id for task in tasks[::-1]]
    for junk in ("2", "é", "W10="):
        with pytest.raises(errors.InvalidParamsError, match="page token"):
            await client.list_tasks(types.ListTasksRequest(page_token=junk))


async def test_every_method_refuses_no_token_and_each_wrong_role(served):
    task = await send(await connect(served), "ask")
    message = MessageToDict(request("red", task_id=task.id))
    for method, params, wrong in [
        ("SendMessage", message, ["auditor", "maria"]),
        ("SendStreamingMessage", message, ["auditor", "maria"]),
        ("CancelTask", {"id": task.id}, ["auditor"]),
        ("GetTask", {"id": task.id}, []),
        ("SubscribeToTask", {"id": task.id}, []),
        ("ListTasks", {}, []),
    ]:
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        for name in (None, *wrong):
            response = await served[name].post("/a2a", json=body, headers={"A2A-Version": "1.0"})
            assert response.status_code == (403 if name else 401), (method, name)
    assert await get(await connect(served, "auditor"), task) == task


async def test_a_client_of_version_0_3_is_served_under_the_same_roles(served):
    card = await A2ACardResolver(served["shop"], served.url).get_agent_card()
    del card.supported_interfaces[0]
    assert [each.protocol_version for each in card.supported_interfaces] == ["0.3"]

    def old(name):
        return create_client(card, ClientConfig(httpx_client=served[name], streaming=False))

    assert output(await send(await old("shop"), "hello")) == "All done."
    with pytest.raises(errors.A2AError, match="403"):
        await send(await old("auditor"), "hello")


async def test_behind_a_proxy_the_card_gives_the_public_url():
    async with serving(public_url="https://example.com/desk/") as served:
        card = await A2ACardResolver(served["shop"], served.url).get_agent_card()
    assert {each.url for each in card.supported_interfaces} == {"https://example.com/desk/a2a"}


async def test_a_full_queue_gives_429():
    async with serving(max_running=1, max_queued=1) as served:
        client = await connect(served, polling=True)
        with pytest.raises(errors.A2AError, match="429"):
            for _ in range(3):
                await send(client, "slow")


async def test_it_works_under_a_path_and_the_caller_is_the_tokens():
    tokens, parent = Tokens(), FastAPI()
    secret = tokens.create("kiosk", ["submit"], caller="ada")
    async with qd.Runtime(model=desk.model, deps=desk.Shop()) as runtime:
        mount(parent, "/desk", create_app(desk.team, runtime, tokens, grace=0))
        async with hosted(parent) as url, Client(url, secret) as http:
            config = ClientConfig(httpx_client=http, streaming=False)
            client = await create_client(f"{url}/desk", config)
            task = await send(client, "hello", metadata={"caller": "ben"})
            assert (await runtime.events(task.id))[0].data["caller"] == "ada"
    tokens.close()


async def test_one_corrupt_run_does_not_hide_the_other_tasks(tmp_path):
    async with serving(f"sqlite:///{tmp_path}/runs.db") as served:
        client = await connect(served)
        await send(client, "hello")
        with closing(sqlite3.connect(tmp_path / "runs.db")) as db, db:
            db.execute("UPDATE events SET data = '{}' WHERE kind = 'model_reply'")
        sound = await send(client, "hello")
        listed = await client.list_tasks(types.ListTasksRequest())
    assert [task.id for task in listed.tasks] == [sound.id]
