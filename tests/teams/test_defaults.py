"""What a team does with no options set: what it shares, and when it stops."""

from typing import TypedDict

import pytest

import quarterdeck as qd
from quarterdeck.integrations.a2a import RemoteAgent
from quarterdeck.testing import ScriptedModel, call, delegate, hand_off, sign_off
from tests.till import Code, Till, pay, script

REQUEST = "Where is parcel P7?"


@qd.read_tool
def find() -> str:
    return "iban DE89"


FINDER = qd.Agent("finder", "Find.", tools=[find])
# Each message to it waits for an approval, which shows what would be sent. None is.
COURIER = RemoteAgent("courier", "http://127.0.0.1:9")


async def to_be_sent(team, lines, input=REQUEST):
    result = await qd.Runtime(model=ScriptedModel(lines)).run(team, input)
    (item,) = result.pending
    return str(item.args["task"])


def supervising(worker):
    plan = [delegate("finder", "Find it."), delegate(worker, "Track it."), sign_off(True), "Done."]
    return {"supervisor": plan, "finder": ["iban DE89"]}


async def test_a_worker_is_shown_the_request_and_the_reports():
    model = ScriptedModel({**supervising("action"), "action": ["Friday."]})
    team = qd.Supervisor([FINDER, qd.Agent("action", "Track.")], max_turns=2)
    await qd.Runtime(model=model).run(team, REQUEST)
    (task,) = [each.messages[0].text for each in model.requests if each.agent == "action"]
    assert REQUEST in task and "DE89" in task and task.endswith("Track it.")


async def test_a_team_with_a_state_gets_its_task_alone():
    seen = []
    built = qd.build_team(lambda state: seen.append(state["input"]) or "FINISH", {"a": print})
    model = ScriptedModel({"supervisor": [delegate("team", "P7"), "Done."]})
    await qd.Runtime(model=model).run(qd.Supervisor([built]), REQUEST)
    assert seen == ["P7"]


async def test_a_supervisor_sends_reports_outside_only_if_told_to():
    workers = [FINDER, COURIER]
    assert await to_be_sent(qd.Supervisor(workers), supervising("courier")) == "Track it."
    told_to = qd.Supervisor(workers, share=["reports"])
    assert "DE89" in await to_be_sent(told_to, supervising("courier"))


async def test_nor_do_reports_get_outside_by_a_route_or_an_inner_team():
    def route(progress):
        return "courier" if progress.reports else "finder"

    routed = qd.Supervisor([FINDER, COURIER], route=route)
    assert await to_be_sent(routed, {"finder": ["iban DE89"]}) == REQUEST
    nested = qd.Supervisor([FINDER, qd.Handoffs([COURIER])])
    sent = await to_be_sent(nested, supervising("handoffs"))
    assert REQUEST in sent and "DE89" not in sent


def handing_off(**options):
    desk = qd.Agent("desk", "Help.", tools=[find, Till().refund])
    lines = {"desk": [call("find"), pay(5), hand_off("courier", "Track it.")]}
    return qd.Handoffs([desk, COURIER], many_writers=True, **options), lines


@pytest.mark.parametrize(
    ("share", "results"),
    [(None, []), (["notes", "find"], ["DE89"]), (["notes", "results"], ["DE89", "paid 5"])],
)
async def test_a_handoff_sends_only_named_results_outside(share, results):
    sent = await to_be_sent(*handing_off(share=share))
    assert REQUEST in sent and "Track it." in sent
    assert [each for each in ("DE89", "paid 5") if each in sent] == results


async def test_a_state_goes_outside_as_its_input_alone():
    class State(TypedDict, total=False):
        input: str
        found: str

    workers = {"look": lambda state: {"found": "DE89"}, "courier": COURIER}
    edges = {"look": "courier", "courier": qd.END}
    graph = qd.Graph(State, nodes=workers, start="look", edges=edges)
    built = qd.build_team(lambda state: "courier" if "found" in state else "look", workers)
    for team in (graph, built):
        assert await to_be_sent(team, {}) == str({"input": REQUEST})


async def test_a_waiting_message_to_a_remote_agent_outlasts_a_change_of_share():
    team, lines = handing_off(share=["results"])
    runtime = qd.Runtime(model=ScriptedModel(lines))
    assert (await runtime.run(team, REQUEST)).status == "paused"
    assert await runtime.check(handing_off()[0]) == {}


async def test_a_worker_that_has_begun_keeps_its_task():
    till = Till()
    worker = Code(lambda run, task: run.call(till.refund, order=task, amount=500))
    lines = {"supervisor": [delegate("code", "A"), sign_off(True), "Done."]}
    runtime = qd.Runtime(model=ScriptedModel(lines))
    paused = await runtime.run(qd.Supervisor([worker], share=()), REQUEST)
    await runtime.approve(paused.pending[0].id, by="ops")
    result = await runtime.resume(qd.Supervisor([worker]), paused.run_id)
    assert [write.args["order"] for write in result.writes] == ["A"]


async def test_an_agent_stops_repeating_a_refused_call():
    result = await qd.Runtime(model=script(*[pay(5000)] * 9)).run(Till().agent, "Refund 5000.")
    assert (result.status, result.usage.tool_calls) == ("blocked", 3)


async def test_a_run_that_went_past_the_repeats_still_resumes():
    till = Till()
    runtime = qd.Runtime(model=script(*[pay(5000)] * 4, pay(500), "Done."))
    patient = qd.Agent("action", "Pay.", tools=[till.refund], max_repeats=None)
    paused = await runtime.run(patient, "Refund it.")
    await runtime.approve(paused.pending[0].id, by="ops")
    assert (await runtime.resume(till.agent, paused.run_id)).status == "completed"


def queue(**options):
    workers = {"pay": lambda state: {"todo": state["todo"][1:]}}
    return qd.build_team(lambda state: "pay" if state["todo"] else "FINISH", workers, **options)


@pytest.mark.parametrize(
    ("options", "status"),
    [({}, "blocked"), ({"allow_repeat": True, "max_turns": 1}, "budget_exhausted")],
)
async def test_a_built_team_that_is_forced_to_finish_stops_and_can_go_on(options, status):
    runtime = qd.Runtime()
    stopped = await runtime.run(queue(**options), {"todo": ["A", "B", "C"]})
    assert (stopped.status, stopped.output["todo"]) == (status, ["B", "C"])
    result = await runtime.resume(queue(allow_repeat=True), stopped.run_id)
    assert (result.status, result.output["todo"]) == ("completed", [])


async def test_a_built_team_hears_that_its_inner_team_was_forced_to_finish():
    outer = qd.build_team(lambda state: "FINISH" if "error" in state else "q", {"q": queue()})
    result = await qd.Runtime().run(outer, {"todo": ["A", "B"]})
    assert result.output["todo"] == ["B"]
    assert "work left" in result.output["error"] and "work left" in result.problems[0].detail
