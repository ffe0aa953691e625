import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import quarterdeck as qd
from quarterdeck.errors import BadValue, Conflict, NotFound, StoreError, UsageError
from quarterdeck.testing import RecordedModel, ScriptedModel, call, delegate, sign_off
from tests.till import Till, pay, script

AGENT = qd.Agent("action", "Answer.")


def desk_model():
    supervisor = [delegate("action", "refund A"), sign_off(True), "Refunded."]
    return ScriptedModel({"supervisor": supervisor, "action": [pay(5), "Paid."]})


async def test_a_run_id_used_again_resumes_or_is_refused():
    model = script("done")
    runtime = qd.Runtime(model=model)
    first = await runtime.run(AGENT, "go", run_id="t", caller={"id": 1})
    assert await runtime.run(AGENT, "go", run_id="t", caller={"id": 1}) == first
    assert len(model.requests) == 1
    for team, text, caller in [(AGENT, "stop", 1), (AGENT, "go", 2), (qd.Agent("b", ""), "go", 1)]:
        with pytest.raises(Conflict, match="already used"):
            await runtime.run(team, text, run_id="t", caller={"id": caller})


async def test_the_stream_has_nested_agents_live_text_and_the_result():
    runtime, team = qd.Runtime(model=desk_model()), qd.Supervisor([Till().agent])
    events = [event async for event in runtime.stream(team, "go", run_id="t")]
    text = [(e.path, e.data["text"]) for e in events if e.kind == "text"]
    assert text == [(("supervisor", "action"), "Paid."), (("supervisor",), "Refunded.")]
    assert [e.result.output for e in events if e.result] == [events[-1].result.output]
    stored = await runtime.events("t")
    assert [e.to_json() for e in events if e.seq] == [e.to_json() for e in stored]
    again = [event async for event in runtime.stream(team, "go", run_id="t")]
    assert [event.result.output for event in again] == ["Refunded."]


async def test_a_failing_observer_does_not_stop_the_run():
    runtime = qd.Runtime(model=script("done"), observers=[lambda event: 1 / 0])
    assert (await runtime.run(AGENT, "go")).status == "completed"


async def test_a_submitted_run_waits_for_anyone_to_resume_it():
    runtime = qd.Runtime(model=script("one", "two"))
    run_id = (await runtime.submit(AGENT, "go")).run_id
    assert (await runtime.result(run_id)).status == "queued"
    with pytest.raises(Conflict, match="Resume or cancel"):
        await runtime.follow_up(AGENT, run_id, "too soon")
    assert (await runtime.resume(AGENT, run_id)).output == "one"
    await runtime.submit(AGENT, "more", run_id=run_id, follow_up=True)
    assert (await runtime.resume(AGENT, run_id)).output == "two"


async def test_sync_tools_overlap_and_leave_the_loop_free():
    meeting = threading.Barrier(3, timeout=20)

    @qd.read_tool
    def meet(n: int) -> int:
        return meeting.wait()

    runtime = qd.Runtime(model=script([call("meet", n=1), call("meet", n=2)], "done"))
    run = runtime.run(qd.Agent("action", "", tools=[meet]), "go")
    result, _ = await asyncio.gather(run, asyncio.to_thread(meeting.wait))
    assert (result.status, result.problems) == ("completed", ())


async def test_run_sync_works_twice_inside_a_running_loop_and_from_threads(tmp_path):
    runtime = qd.Runtime(f"sqlite:///{tmp_path}/runs.db", model=script("done"))
    outputs = [runtime.run_sync(AGENT, "go").output for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        outputs += pool.map(lambda n: runtime.run_sync(AGENT, n).output, range(8))
    assert outputs == ["done"] * 10


async def test_a_recorded_run_replays_through_the_real_kernel(tmp_path):
    runtime = qd.Runtime(model=desk_model())
    first = await runtime.run(qd.Supervisor([Till().agent]), "go")
    RecordedModel.from_events(await runtime.events(first.run_id)).save(tmp_path / "run.json")
    till, model = Till(), RecordedModel.load(tmp_path / "run.json")
    second = await qd.Runtime(model=model).run(qd.Supervisor([till.agent]), "go")
    assert (second.output, till.paid) == (first.output, [5])
    assert second.usage.total_tokens == first.usage.total_tokens


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value, value]
    return value


@pytest.mark.parametrize("make", [lambda: "x" * 5_000_000, lambda: nested(70), lambda: nested(40)])
async def test_an_input_beyond_the_limits_is_refused_before_a_run_exists(make):
    runtime = qd.Runtime(model=script())
    with pytest.raises(BadValue, match="size limit|nested"):
        await runtime.run(AGENT, make())
    assert await runtime.runs() == []


@pytest.mark.parametrize(
    ("options", "error", "fix"),
    [
        ({"store": "mysql://user:secret@host/db"}, UsageError, r"mysql://…host.*sqlite:///runs.db"),
        ({"store": "sqlite:////no/such/folder/runs.db"}, StoreError, "folder exists"),
        ({"model": "gpt-4"}, UsageError, "openai:NAME"),
        ({"model": 4}, UsageError, "not a model"),
        ({}, UsageError, "needs a model"),
        ({"retries": -1}, UsageError, "0 or more"),
        ({"limits": {"deadline": 1}}, UsageError, "qd.Limits"),
    ],
)
async def test_bad_options_name_the_fix(options, error, fix):
    with pytest.raises(error, match=fix):
        await qd.Runtime(**options).run(AGENT, "go")


async def test_unknown_ids_say_how_to_list_the_known_ones():
    runtime = qd.Runtime("memory://")
    for attempt in (runtime.resume(AGENT, "x"), runtime.events("x"), runtime.cancel("x")):
        with pytest.raises(NotFound, match="quarterdeck runs"):
            await attempt
    with pytest.raises(NotFound, match="quarterdeck approvals"):
        await runtime.approve("x", by="ops")


def test_importing_loads_no_extra():
    heavy = "torch openai anthropic numpy fastapi psycopg temporalio mcp genai_prices yaml jinja2"
    code = f"import sys, quarterdeck.cli; print(set({heavy.split()}) & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
