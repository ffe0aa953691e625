"""Functions write through the same gate as models, and parallel agents share one budget."""

import pytest

import quarterdeck as qd
from quarterdeck.errors import BadTeam
from quarterdeck.testing import ScriptedModel, call, delegate
from tests.conformance.shapes import Case, World, credit, refund, whoami


def graph(fn, more=None, **options):
    nodes = {"pay": fn, **(more or {})}
    return qd.Graph(
        Case, nodes=nodes, start=list(nodes), edges=dict.fromkeys(nodes, qd.END), **options
    )


def built(fn, more=None, **options):
    workers = {"pay": fn, **(more or {})}
    return qd.build_team(
        lambda state: "FINISH" if "next" in state else "pay",
        workers,
        worker_error_policy="stop",
        **options,
    )


async def pay_twice(run, state):
    return {"clerk": [await run.call(refund, order_id="A", amount=each) for each in (5, 500)]}


@pytest.mark.parametrize("make", [graph, built])
async def test_a_functions_write_waits_for_approval_and_earlier_ones_do_not_repeat(make, tmp_path):
    world, team = World(tmp_path), make(pay_twice)
    runtime = qd.Runtime("memory://", deps=world)
    paused = await runtime.run(team, "help")
    await runtime.approve(paused.pending[0].id, by="ops")
    assert "paid 500" in str((await runtime.resume(team, paused.run_id)).output)
    assert world.did("refund") == ["refund 5", "refund 500"]


@pytest.mark.parametrize("make", [graph, built])
async def test_a_rejection_blocks_the_run_and_stands_on_resume(make, tmp_path):
    world, team = World(tmp_path), make(pay_twice)
    runtime = qd.Runtime("memory://", deps=world)
    paused = await runtime.run(team, "help")
    await runtime.reject(paused.pending[0].id, by="ops")
    for _ in range(2):
        assert (await runtime.resume(team, paused.run_id)).status == "blocked"
    assert world.did("refund") == ["refund 5"]


@pytest.mark.parametrize("make", [graph, built])
async def test_a_function_cannot_call_a_write_tool_directly(make):
    result = await qd.Runtime("memory://").run(make(lambda state: refund(amount=5)), "help")
    assert result.status == "failed" and "would skip the gate" in result.reason


@pytest.mark.parametrize("make", [graph, built])
def test_declared_tools_count_towards_the_one_writer(make):
    with pytest.raises(BadTeam, match="both hold write tools"):
        make(pay_twice, {"clerk": qd.Agent("clerk", "Do it.", tools=[credit])}, tools=[refund])


@pytest.mark.parametrize("shape", ["graph", "supervisor"])
async def test_two_parallel_agents_that_loop_share_one_cap(shape):
    a, b = (qd.Agent(name, "Look.", tools=[whoami]) for name in "ab")
    team = graph(a, {"b": b}) if shape == "graph" else qd.Supervisor([a, b])
    script = dict.fromkeys("ab", lambda request: call("whoami"))
    model = ScriptedModel(
        {**script, "supervisor": [[delegate(n, "go") for n in "ab"]]}, delay=0.001
    )
    result = await qd.Runtime(model=model).run(team, "help", limits=qd.Limits(max_model_calls=5))
    assert (result.status, len(model.requests)) == ("budget_exhausted", 5)
    assert {"a", "b"} <= result.usage.by_agent.keys()
