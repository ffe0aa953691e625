import asyncio
import time
from decimal import Decimal

import pytest

import quarterdeck as qd
from quarterdeck.errors import ModelError, UsageError
from quarterdeck.models import Price, Reply, Tokens
from quarterdeck.testing import ScriptedModel, call, delegate
from tests.till import Code, Till, pay, script


@qd.read_tool
async def look() -> str:
    return "nothing " * 20


def looping(**options):
    return ScriptedModel({name: lambda _: call("look") for name in "ab"}, **options)


A, B = (qd.Agent(name, "Look.", tools=[look]) for name in "ab")


async def both(run, _):
    await run.gather(run.delegate(A, "go"), run.delegate(B, "go"))


@pytest.mark.parametrize(
    ("limit", "value", "field"),
    [
        ("max_model_calls", 5, "model_calls"),
        ("max_tool_calls", 3, "tool_calls"),
        ("max_input_tokens", 900, "input_tokens"),
        ("max_output_tokens", 15, "output_tokens"),
        ("max_total_tokens", 900, "total_tokens"),
        ("max_cost", Decimal("0.001"), "cost"),
    ],
)
async def test_parallel_workers_share_one_budget(limit, value, field):
    model = looping(delay=0.001, price=Price(1, 5))
    runtime = qd.Runtime(model=model, limits=qd.Limits(**{limit: value}))
    result = await runtime.run(Code(both, [A, B]), "go")
    assert result.status == "budget_exhausted"
    assert f"{limit}={value}" in result.reason
    assert value / 2 < getattr(result.usage, field) <= value
    assert len(model.requests) == result.usage.model_calls
    parts = result.usage.by_agent.values()
    assert sum(getattr(part, field) for part in parts) == getattr(result.usage, field)


async def test_the_default_limits_stop_a_loop():
    result = await qd.Runtime(model=looping()).run(A, "go")
    assert (result.status, result.usage.model_calls) == ("budget_exhausted", 100)


async def test_a_resume_keeps_the_budget_until_it_is_raised(on_disk):
    result = await qd.Runtime(on_disk, model=looping()).run(
        A, "go", limits=qd.Limits(max_model_calls=2, max_tool_calls=4)
    )
    runtime = qd.Runtime(on_disk, model=looping())
    assert (await runtime.resume(A, result.run_id)).usage.model_calls == 2
    result = await runtime.resume(A, result.run_id, limits=qd.Limits(max_model_calls=9))
    assert (result.usage.model_calls, result.usage.tool_calls) == (5, 4)


async def test_a_runs_limits_override_only_what_they_set():
    runtime = qd.Runtime(model=looping(), limits=qd.Limits(max_model_calls=3))
    result = await runtime.run(A, "go", limits=qd.Limits(deadline=100))
    assert result.usage.model_calls == 3


async def test_missing_usage_is_estimated_and_flagged():
    model = ScriptedModel({"a": lambda _: Reply(calls=(call("look"),))})
    result = await qd.Runtime(model=model).run(A, "go", limits=qd.Limits(max_total_tokens=500))
    assert (result.status, result.usage.estimated) == ("budget_exhausted", True)
    assert 0 < result.usage.total_tokens <= 500


async def test_no_write_follows_a_reply_that_overspent():
    till = Till()
    runtime = qd.Runtime(model=script(Reply(calls=(pay(5),), tokens=Tokens(9000, 5))))
    result = await runtime.run(till.agent, "go", limits=qd.Limits(max_total_tokens=1000))
    assert (result.status, till.paid) == ("budget_exhausted", [])


async def test_max_cost_needs_a_price():
    runtime = qd.Runtime(model=looping())
    with pytest.raises(UsageError, match="price"):
        await runtime.run(A, "go", limits=qd.Limits(max_cost=1))
    assert await runtime.runs() == []


@pytest.mark.parametrize("bad", [{"max_calls": 3}, {"deadline": 0}, {"max_cost": "lots"}])
def test_a_bad_limit_lists_the_valid_ones(bad):
    with pytest.raises(UsageError, match="max_model_calls"):
        qd.Limits(**bad)


async def test_depth_is_limited():
    async def recurse(run, _):
        await run.delegate(team, "again")

    team = Code(recurse)
    result = await qd.Runtime("memory://").run(team, "go", limits=qd.Limits(max_depth=3))
    assert (result.status, "max_depth=3" in result.reason) == ("budget_exhausted", True)


async def test_the_deadline_stops_a_loop_that_never_waits():
    async def nothing():
        pass

    async def spin(run, _):
        while True:
            await run.step(nothing)

    result = await qd.Runtime("memory://").run(Code(spin), "go", limits=qd.Limits(deadline=0.05))
    assert (result.status, "deadline" in result.reason) == ("budget_exhausted", True)


async def test_the_deadline_leaves_behind_a_tool_that_ignores_it():
    stubborn = [True]

    @qd.read_tool
    async def look() -> str:
        while stubborn:
            try:
                await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                continue
        return "late"

    model = looping()
    runtime = qd.Runtime(model=model, limits=qd.Limits(deadline=0.3))
    result = await runtime.run(qd.Agent("a", "", tools=[look]), "go")
    stubborn.clear()
    await asyncio.sleep(0.05)
    assert (result.status, len(model.requests)) == ("budget_exhausted", 1)


async def test_waiting_for_a_person_is_not_working_time(monkeypatch):
    till = Till()
    runtime = qd.Runtime(model=script(pay(500), "done"), limits=qd.Limits(deadline=60))
    result = await runtime.run(till.agent, "go")
    later = time.time() + 3 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    await runtime.approve(result.pending[0].id, by="ops")
    result = await runtime.resume(till.agent, result.run_id)
    assert (result.status, result.usage.seconds < 60) == ("completed", True)


@pytest.mark.parametrize(("history", "guarded"), [(3, False), (10, True)])
async def test_the_cost_guard_stops_a_run_far_above_the_median(store, history, guarded):
    def reply(request):
        usual = request.messages[0].text == "usual" or request.index == 20
        return Reply("done" * usual, () if usual else (call("look"),), Tokens(90, 10))

    runtime = qd.Runtime(store, model=ScriptedModel({"a": reply}))
    for _ in range(history):
        await runtime.run(A, "usual")
    result = await runtime.run(A, "runaway")
    assert result.usage.model_calls == (11 if guarded else 21)
    assert ("median of 100 tokens" in result.reason) == guarded
    lifted = await runtime.resume(A, result.run_id, limits=qd.Limits(cost_guard=50))
    assert lifted.status == "completed"


async def test_a_stopped_run_gives_no_workers_report_as_its_output():
    model = ScriptedModel({"supervisor": [delegate("a", "look")], "a": ["it shipped"]})
    runtime = qd.Runtime(model=model, limits=qd.Limits(max_model_calls=2))
    result = await runtime.run(qd.Supervisor([A]), "go")
    assert (result.status, result.output) == ("budget_exhausted", None)


async def test_retries_are_charged_and_an_outage_is_resumable():
    down = ModelError("overloaded", retryable=True, retry_after=0)
    runtime = qd.Runtime(model=ScriptedModel({"a": [down, down, "back"]}), retries=1)
    result = await runtime.run(A, "go")
    assert (result.status, result.usage.model_calls) == ("failed", 2)
    assert "overloaded" in result.reason
    assert (await runtime.resume(A, result.run_id)).output == "back"


@pytest.mark.parametrize("received", [0, 300])
async def test_a_failed_call_is_charged_if_the_model_had_begun_to_answer(received):
    model = ScriptedModel({"a": [ModelError("connection lost", received=received)]})
    usage = (await qd.Runtime(model=model).run(A, "go")).usage
    assert (
        usage.estimated == (usage.input_tokens > 0) == (usage.output_tokens > 0) == bool(received)
    )
