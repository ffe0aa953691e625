from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.errors import TeamChanged
from quarterdeck.testing import ScriptedModel, call, delegate, sign_off
from tests.till import Code, over_100, pay, script


@qd.read_tool
def track(order: str) -> str:
    return "shipped"


def refunds(paid):
    @qd.write_tool(name="refund", policy=over_100)
    def old(order: str, amount: Decimal) -> str:
        paid.append(amount)
        return "paid"

    @qd.write_tool(name="refund", policy=over_100)
    def wider(order: str, amount: Decimal, currency: str = "USD") -> str:
        paid.append((amount, currency))
        return "paid"

    return old, wider


def agent(*tools):
    return qd.Agent("action", "Pay.", tools=tools)


async def paused(team, model, store="memory://"):
    runtime = qd.Runtime(store, model=model)
    result = await runtime.run(team, "go", run_id="r")
    await runtime.approve(result.pending[0].id, by="ops")
    return runtime


async def test_a_new_tool_and_a_new_optional_argument_resume(store):
    paid = []
    old, wider = refunds(paid)
    runtime = await paused(agent(old), script(pay(500), "done"), store)
    assert await runtime.check(agent(wider, track)) == {}
    assert (await runtime.resume(agent(wider, track), "r")).status == "completed"
    assert paid == [(500, "USD")]


async def test_a_new_default_does_not_make_a_done_write_new():
    paid = []
    old, wider = refunds(paid)
    runtime = await paused(agent(old), script(pay(5), pay(500), pay(5), "done"))
    await runtime.resume(agent(wider), "r")
    assert paid == [5, (500, "USD")]


async def test_an_optional_field_inside_an_argument_resumes():
    def booking(**more):
        fields = {"__annotations__": {"name": str, **dict.fromkeys(more, int)}, **more}

        def book(guest: type("Guest", (BaseModel,), fields)) -> str:
            return repr(guest)

        return agent(qd.write_tool(book))

    runtime = await paused(booking(), script(call("book", guest={"name": "Kim"}), "done"))
    result = await runtime.resume(booking(bags=1), "r")
    assert result.writes[0].result == "Guest(name='Kim', bags=1)"


@pytest.mark.parametrize("topology", [qd.Supervisor, qd.Handoffs])
async def test_a_new_worker_resumes(topology):
    paid = []
    action, newcomer = agent(refunds(paid)[0]), qd.Agent("tracker", "Track.", tools=[track])
    plan = [delegate("action", "pay"), sign_off(True), "done"]
    model = ScriptedModel({"supervisor": plan, "action": [pay(500), "done"]})
    runtime = await paused(topology([action]), model)
    assert (await runtime.resume(topology([action, newcomer]), "r")).status == "completed"
    assert paid == [500]


async def test_a_graph_may_gain_a_choice_but_not_a_parallel_branch():
    paid = []

    def old_way(state) -> Literal["pay", "END"]:
        return "pay"

    def new_way(state) -> Literal["pay", "note", "END"]:
        return "note"

    def graph(edge, **more):
        nodes = {"begin": lambda state: None, "pay": agent(refund), **more}
        edges = dict.fromkeys(nodes, qd.END) | {"begin": edge}
        return qd.Graph(dict, nodes=nodes, start="begin", edges=edges)

    refund = refunds(paid)[0]
    runtime = await paused(graph(old_way), script(pay(500), "done"))
    with pytest.raises(TeamChanged, match="edge from 'begin' changed"):
        await runtime.resume(graph(["pay", "note"], note=lambda state: None), "r")
    await runtime.resume(graph(new_way, note=lambda state: None), "r")
    assert paid == [500]


async def test_a_tool_may_not_go_even_if_the_run_has_yet_to_call_it():
    refund = refunds([])[0]
    runtime = await paused(agent(refund, track), script(pay(500), "done"))
    with pytest.raises(TeamChanged, match="tool 'track' is gone"):
        await runtime.resume(agent(refund), "r")


def required(order: str, amount: Decimal, currency: str) -> str: ...
def retyped(order: str, amount: int) -> str: ...
def narrower(amount: Decimal) -> str: ...


@pytest.mark.parametrize("changed", [required, retyped, narrower])
async def test_any_other_change_to_the_pending_call_is_refused(changed):
    runtime = await paused(agent(refunds([])[0]), script(pay(500), "done"))
    team, before = agent(qd.write_tool(changed, name="refund")), await runtime.events("r")
    assert "write tool 'refund' changed" in (await runtime.check(team))["r"]
    with pytest.raises(TeamChanged, match="write tool 'refund' changed"):
        await runtime.resume(team, "r")
    assert await runtime.events("r") == before


async def test_a_follow_up_that_pauses_outlasts_a_deploy_too():
    paid = []
    old, wider = refunds(paid)
    runtime = qd.Runtime(model=script("hi", pay(500), "done"))
    await runtime.run(agent(old), "hello", run_id="r")
    result = await runtime.follow_up(agent(old), "r", "refund")
    await runtime.approve(result.pending[0].id, by="ops")
    await runtime.resume(agent(wider), "r")
    assert paid == [(500, "USD")]


async def test_check_finds_code_that_takes_another_way_and_runs_nothing(store):
    paid, steps = [], []
    refund = refunds(paid)[0]

    def team(amount):
        async def lead(run, _):
            await run.call(refund, order="A", amount=amount)
            await run.step(lambda: steps.append(1))

        return Code(lead)

    runtime = await paused(team(500), None, store)
    await runtime.submit(team(500), "later", run_id="queued")
    before = await runtime.events("r")
    assert await runtime.check(team(500)) == {}
    assert list(await runtime.check(team(600))) == ["r"]
    assert (paid, steps, await runtime.events("r")) == ([], [], before)
