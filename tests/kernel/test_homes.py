"""Two shops whose supervisors have no name, on one store."""

import asyncio
import runpy

import pytest

import quarterdeck as qd
from quarterdeck.core.model import Reply, Tokens
from quarterdeck.errors import TeamChanged
from quarterdeck.serve.scheduler import Scheduler
from quarterdeck.testing import ScriptedModel, call, delegate, sign_off

SHOP = """
import quarterdeck as qd

@qd.write_tool
def refund(amount: int) -> str:
    return __file__

team = qd.Supervisor([qd.Agent("action", __file__, tools=[refund])], name=NAME)
"""
SCRIPT = {
    "supervisor": [delegate("action", "Refund 5."), sign_off(True), "Done."],
    "action": [call("refund", amount=5), "Done."],
}


@pytest.fixture
def shop(tmp_path):
    def load(path, name=None, run_name="shop"):
        file = tmp_path / path
        file.parent.mkdir(parents=True, exist_ok=True)
        for package in file.relative_to(tmp_path).parents[:-1]:
            (tmp_path / package / "__init__.py").touch()
        file.write_text(SHOP)
        return runpy.run_path(str(file), {"NAME": name}, run_name)["team"]

    return load


@pytest.fixture
async def runtime():
    async with qd.Runtime(model=ScriptedModel(SCRIPT)) as runtime:
        yield runtime


async def approved(runtime, team, run_id="r"):
    paused = await runtime.run(team, "Refund 5.", run_id=run_id)
    await runtime.approve(paused.pending[0].id, by="ops")


@pytest.mark.parametrize("paths", [("eu.py", "us.py"), ("eu/app.py", "us/app.py")])
@pytest.mark.parametrize("name", [None, "supervisor"])
async def test_a_team_leaves_the_runs_of_its_namesake_alone(shop, runtime, paths, name, caplog):
    eu = shop(paths[0], name)
    us = shop(paths[1])
    await approved(runtime, eu)
    assert await runtime.due(us) == []
    assert "left alone" in caplog.text
    assert "name=" in (await runtime.check(us))["r"]
    with pytest.raises(TeamChanged, match="Give each team a name="):
        await runtime.resume(us, "r")
    with pytest.raises(TeamChanged):
        await runtime.submit(us, "Refund 5.", run_id="r")

    assert await runtime.due(eu) == ["r"]
    assert (await runtime.resume(eu, "r")).writes[0].result.endswith(paths[0])
    with pytest.raises(TeamChanged):
        await runtime.follow_up(us, "r", "And another.")


async def test_teams_from_one_factory_are_told_apart_by_their_write_tools(shop, runtime):
    eu, us = (qd.Supervisor(shop(path).agents) for path in ("eu.py", "us.py"))
    await approved(runtime, eu)
    assert await runtime.due(us) == []


@pytest.mark.parametrize(
    ("path", "name"), [("eu.py", None), ("src/shops/eu.py", None), ("europe.py", "supervisor")]
)
async def test_a_team_keeps_its_runs_when_it_is_imported_or_moved(shop, runtime, path, name):
    await approved(runtime, shop("eu.py", run_name="__main__"))
    moved = shop(path, name)
    assert await runtime.due(moved) == ["r"]
    assert (await runtime.resume(moved, "r")).status == "completed"


async def test_a_server_sees_past_a_queue_of_its_namesakes_runs(shop, runtime):
    eu, us = shop("eu.py"), shop("us.py")
    for number in range(3):
        await runtime.submit(eu, "Refund 5.", run_id=f"eu{number}")
    scheduler = Scheduler(us, runtime, max_running=1, max_queued=1, hand_over=None)
    await scheduler.start()
    await runtime.submit(us, "Refund 5.", run_id="us")
    async with asyncio.timeout(30):
        while not await runtime.pending("us"):
            await asyncio.sleep(0.05)
    await scheduler.stop(grace=1)
    assert [scheduler.setback(f"eu{number}") for number in range(3)] == [None] * 3
    assert await runtime.due(eu) == ["eu0", "eu1", "eu2"]


async def test_the_cost_guard_goes_by_a_teams_own_runs(shop):
    def supervise(request):
        if request.messages[0].text == "small" or request.index:
            return "Done."
        return Reply(calls=(delegate("action", "Look."),), tokens=Tokens(50_000, 10))

    runtime = qd.Runtime(model=ScriptedModel({"supervisor": supervise, "action": ["Fine."]}))
    eu, us = shop("eu.py"), shop("us.py")
    for _ in range(10):
        await runtime.run(eu, "small")
    assert "cost_guard" in (await runtime.run(eu, "large")).reason
    assert (await runtime.run(us, "large")).status == "completed"
