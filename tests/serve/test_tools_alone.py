"""A server that has only the tools of agents that another framework runs, and no model."""

import asyncio
import time

import pytest

import quarterdeck as qd
from quarterdeck.serve import Tokens, create_app
from tests.serve import desk
from tests.serve.serving import Client, Process, serving
from tests.serve.test_command import URL
from tests.serve.test_confirmations import decide

ARGS = {"order_id": "4417", "amount": 500}
tools = [desk.refund]


@pytest.fixture
async def served():
    async with serving(team=tools, model=None, guards=["chat", "mail"]) as server:
        yield server


@pytest.mark.parametrize("name", ["chat", "mail"])
async def test_an_edit_is_checked_at_once_and_only_the_application_makes_the_call(served, name):
    maria, guard = served["maria"], served.runtime.guard(tools, run_id="r", name=name)
    await guard.call("refund", ARGS, call_id="1")
    [item] = (await maria.read("/api/pending"))["pending"]
    assert await decide(maria, item, args={"amount": "lots"}) == 422
    assert await decide(maria, item, args={"amount": 200}) == 200
    case = await maria.read(f"/api/pending/{item['id']}")
    assert "its application resumes" in case["outcome"]["detail"]
    decided = await served.runtime.store.run("r")
    await asyncio.sleep(0.7)  # longer than a server of a team takes to find a decided run
    assert (await served.runtime.store.run("r"), served.shop.ledger) == (decided, [])

    assert (await guard.call("refund", ARGS, call_id="1")).status == "ok"
    assert served.shop.ledger == [("4417", 200, "maria")]
    total = (await served["auditor"].read("/api/activity", since=time.time() - 3600))["total"]
    assert (total["runs"], total["writes"], total["approved"]) == (1, 1, 1)
    assert (await served["auditor"].read("/api/overview"))["runs"] == 1
    kinds = [row["kind"] for row in (await maria.read("/api/timelines/r"))["rows"]]
    assert "intent" in kinds and not {"resumed", "ending"} & set(kinds)


async def test_a_restart_leaves_a_decided_run_to_its_application(tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    async with qd.Runtime(store, deps=(shop := desk.Shop())) as runtime:
        guard = runtime.guard(tools, run_id="r")
        await runtime.approve((await guard.call("refund", ARGS, call_id="1")).pending.id, by="li")
        decided = await runtime.store.run("r")
        async with serving(store, team=tools, model=None) as served:
            assert (await served["maria"].read("/api/runs/r"))["status"] == "queued"
        assert await runtime.store.run("r") == decided
        await guard.call("refund", ARGS, call_id="1")
    assert shop.ledger == [("4417", 500, "li")]


async def test_it_starts_and_resumes_no_run_and_says_why(served):
    owner = served["owner"]
    refused = await owner.post("/api/runs", json={"input": "Hello"})
    assert refused.status_code == 422 and "starts no run" in refused.text
    assert not await served.runtime.runs() and not (await owner.read("/api/me"))["takes_runs"]
    await served.runtime.guard(tools, run_id="r", name="chat").user_said("Hello")
    refused = await owner.post("/api/runs/r/resume", json={})
    assert refused.status_code == 409 and "is a guard's" in refused.text


def test_what_is_not_a_list_of_tools_or_needs_a_team_is_refused():
    with pytest.raises(qd.QuarterdeckError, match="does not say whether it reads or writes"):
        create_app([print], qd.Runtime(), Tokens(None))
    with pytest.raises(qd.QuarterdeckError, match="no runs for workers"):
        create_app(tools, qd.Runtime(), Tokens(None), hand_over=asyncio.sleep)


async def test_the_command_takes_a_list_of_tools(tmp_path):
    with Process(tmp_path, "serve", f"{__name__}:tools", "--port", "0") as server:
        async with Client(await server.printed(URL), await server.owner()) as owner:
            assert (await owner.read("/api/me"))["write_tools"] == ["refund"]
