"""Calls that wait, as tasks, on servers that come and go."""

import asyncio

import pytest
from mcp.shared.exceptions import MCPError

import quarterdeck as qd
from tests.serve.gateway import shop
from tests.serve.gateway.shop import TASKS, args, send, status, user
from tests.serve.serving import until
from tests.services import store_url


async def begin(client, tool="refund", amount=500, order_id="7"):
    task = (await client.call_tool(tool, args(amount, order_id))).structured_content
    assert (task["resultType"], task["status"], task["ttlMs"]) == ("task", "working", None)
    return task["taskId"]


async def until_it_is(client, task_id, wanted):
    async def found():
        task = await send(client, "tasks/get", taskId=task_id)
        return task["status"] == wanted and task

    return await until(found)


async def test_a_call_that_waits_is_a_task_which_only_its_owner_reaches(site):
    async with site.client(extensions=[TASKS]) as client, site.client("other") as other:
        assert status(await client.call_tool("refund", args(20, "8"))) == "ok"
        task_id = await begin(client)
        assert await begin(client) == task_id
        waits = await send(client, "tasks/get", taskId=task_id)
        assert "waits for approval" in waits["statusMessage"] and "secret" not in str(waits)
        for who, params in [
            (other, {"taskId": task_id}),
            (client, {"taskId": task_id, "_meta": {"quarterdeck/caller": "bob"}}),
            (client, {"taskId": "x" + task_id}),
            (client, {"taskId": "\0"}),
        ]:
            for method in ("tasks/get", "tasks/cancel"):
                with pytest.raises(MCPError, match="no such task"):
                    await send(who, method, **params)
        await site.runtime.approve((await site.waiting()).id, by="maria")
        done = await until_it_is(client, task_id, "completed")
    assert done["result"]["structuredContent"] == {"refunded": "500"}
    assert site.bank.paid == [("8", 20), ("7", 500)]


async def test_cancelling_a_task_withdraws_its_call_and_a_rejection_is_an_error_result(site):
    async with site.client(extensions=[TASKS]) as client:
        cancelled = await begin(client)
        await send(client, "tasks/cancel", taskId=cancelled)
        await until_it_is(client, cancelled, "cancelled")
        rejected = await begin(client)
        await site.runtime.reject((await site.waiting()).id, by="maria")
        assert (await until_it_is(client, rejected, "completed"))["result"]["isError"]
    assert not site.bank.paid


async def test_a_task_asks_again_about_a_confirmed_call_that_an_approver_changed(site):
    async with site.client(extensions=[TASKS], elicitation_callback=user("accept")) as client:
        task_id = await begin(client, "credit")
        await site.runtime.approve((await site.waiting()).id, by="maria", args={"amount": 300})
        asking = await until_it_is(client, task_id, "input_required")
        [(key, question)] = asking["inputRequests"].items()
        assert "amount 300" in question["params"]["message"] and not site.bank.paid
        answers = {key: {"action": "accept", "content": {}}}
        await send(client, "tasks/update", taskId=task_id, inputResponses=answers)
        await until_it_is(client, task_id, "completed")
    assert site.bank.paid == [("7", 300)]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_servers_on_one_store_act_as_one_and_a_restart_loses_nothing(kind, tmp_path):
    store = store_url(kind, tmp_path)
    bank = shop.Bank()
    async with (
        shop.site(store, bank=bank) as one,
        shop.site(store, bank=bank) as two,
        one.client(extensions=[TASKS]) as first,
        two.client(extensions=[TASKS]) as second,
    ):
        burst = [each.call_tool("refund", args(20, "8")) for each in (first, second) * 3]
        assert {status(result) for result in await asyncio.gather(*burst)} == {"ok"}
        [task_id] = set(await asyncio.gather(begin(first), begin(second)))
    async with qd.Runtime(store) as runtime:
        [item] = await runtime.pending()
        await runtime.approve(item.id, by="maria")
    async with shop.site(store, bank=bank) as three, three.client(extensions=[TASKS]) as client:
        await until_it_is(client, task_id, "completed")
        await three.settled()
        assert bank.paid == [("8", 20), ("7", 500)]
        await three.runtime.prune(older_than=0)
        assert await begin(client) != task_id  # the ledger remembers, so a person decides


async def test_an_expired_call_ends_by_itself():
    brief = qd.write_tool(shop.pay, name="refund", asked_for=False, approval_ttl=0.05)
    async with shop.site(tools=[brief]) as site, site.client() as client:
        await client.call_tool("refund", args(500))
        await site.settled()
        assert status(await client.call_tool("refund", args(500))) == "expired"


async def test_only_calls_that_came_through_the_gateway_are_run(site):
    guard = site.runtime.guard(shop.tools, run_id="r", name="gateway")
    await site.runtime.approve((await guard.call("refund", args(500))).pending.id, by="maria")
    async with site.http("maria") as maria:

        async def setback():
            return (await maria.read("/api/runs/r"))["setback"]

        assert "did not come through a gateway" in await until(setback)
    assert not site.bank.paid
