"""Imported history, files, streamed answers and instructions for each customer."""

import base64

import pytest

import quarterdeck as qd
from quarterdeck.errors import BadTeam, BadValue, Conflict, ModelError, UsageError
from quarterdeck.testing import ScriptedModel, call, delegate, hand_off, sign_off
from tests.till import Till, pay, script

PHOTO = qd.File(b"\x89PNG\r\n\x1a\n" + b"cracked mug" * 50, "image/png")
PDF = qd.File(b"%PDF-1.7 receipt", "application/pdf")
LOOKUP = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"n":1}'}}
HISTORY = [
    {"role": "system", "content": "Old rules."},
    {"role": "assistant", "content": "Welcome."},
    {"role": "user", "content": [{"type": "text", "text": "Refund order A77."}]},
    {"role": "assistant", "content": None, "tool_calls": [LOOKUP]},
    {"role": "tool", "tool_call_id": "c1", "content": "It cost 50."},
    {"role": "assistant", "content": "Shall I?"},
]


def teams():
    a, b = qd.Agent("a", "Sort."), qd.Agent("b", "Help.")
    return {
        "agent": (b, {}),
        "handoffs": (qd.Handoffs([a, b]), {"a": [["Passing you on.", hand_off("b")]]}),
        "supervisor": (
            qd.Supervisor([b]),
            {"supervisor": [delegate("b", "Look."), call("finish", reason="r", answer_from="b")]},
        ),
        "route": (qd.Supervisor([b], route=lambda at: None if at.reports else "b"), {}),
        "graph": (qd.Graph(dict, nodes={"b": b}, edges={"b": qd.END}, start="b", output="b"), {}),
    }


def answers(events):
    return [e.data["text"] for e in events if e.kind == "text" and e.data.get("answer")]


async def test_imported_history_is_seen_by_the_agent_and_policies_but_not_the_judge(store):
    said = []

    def policy(ctx):
        said.append((ctx.said, ctx.reads))
        return qd.allow()

    till = Till(policy=policy, from_user=["order"], asked_for="for a refund")
    model = ScriptedModel({"action": [pay(50, "A77"), "Done.", "Bye."], "asked_for": ["yes"]})
    runtime = qd.Runtime(store, model=model)
    await runtime.submit(till.agent, "Yes.", history=HISTORY, run_id="r")
    assert (await runtime.resume(till.agent, "r")).status == "completed"
    assert till.paid == [50] and said[0] == (("Refund order A77.", "Yes."), ())
    (judge,) = (each for each in model.requests if each.agent == "asked_for")
    assert "A77" not in judge.messages[0].text and "Yes." in judge.messages[0].text
    await runtime.follow_up(till.agent, "r", "Thanks.")
    seen = model.requests[-1].messages
    assert [m.text for m in seen[:6]] == [
        "Welcome.", "Refund order A77.", "", "It cost 50.", "Shall I?", "Yes.",
    ]  # fmt: skip
    assert seen[2].calls[0].id == seen[3].call_id
    with pytest.raises(Conflict):
        await runtime.run(till.agent, "Yes.", history=HISTORY[:2], run_id="r")


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"history": "Hello"}, "must be a list"),
        ({"history": [{"content": "x"}]}, "message 1 cannot be read: it has no role"),
        ({"history": HISTORY[4:]}, "answers no earlier call"),
        ({"history": HISTORY, "follow_up": True, "run_id": "r"}, "first message"),
    ],
)
async def test_bad_history_is_refused_before_anything_is_stored(options, error):
    runtime = qd.Runtime(model=script())
    with pytest.raises(UsageError, match=error):
        await runtime.submit(Till().agent, "Hi", **options)
    assert not await runtime.runs()


@pytest.mark.parametrize("shape", teams())
async def test_under_every_topology_a_file_arrives_and_the_answer_streams_once(shape):
    team, lines = teams()[shape]
    model = ScriptedModel({**lines, "b": ["It is cracked."]})
    events = [e async for e in qd.Runtime(model=model).stream(team, ["Look", PHOTO, "at this."])]
    assert events[-1].result.output == "It is cracked."
    assert [text for text in answers(events) if text != "Passing you on."] == ["It is cracked."]
    for request in model.requests:
        assert [file for m in request.messages for file in m.files] == [PHOTO]
        assert sum(len(m.text) for m in request.messages) < 300
    assert all(e.data["input_estimate"] > 2500 for e in events if e.kind == "model_request")


async def test_a_file_is_stored_once_and_outlasts_a_move_but_not_an_erasure(store, tmp_path):
    said = []
    agent = qd.Agent("action", lambda ctx: said.append(ctx.said) or "Help.")
    runtime = qd.Runtime(store, model=script("One.", "Two."))
    await runtime.run(agent, [PHOTO], run_id="r", caller="ann")
    await runtime.follow_up(agent, "r", ["Again.", PHOTO, PDF])
    assert said == [(), ("Again.",)]
    with pytest.raises(Conflict):
        await runtime.run(agent, [PDF], run_id="r", caller="ann")
    await runtime.export_runs(path := tmp_path / "runs.jsonl")
    assert path.read_text().count(base64.b64encode(PHOTO.data).decode()) == 1
    await runtime.erase("ann")
    assert not await runtime.runs()

    moved = qd.Runtime(model=(model := script("", "", "Three.")))
    await moved.import_runs(path, take_over=True)
    await moved.follow_up(agent, "r", "Well?")
    assert [m.files for m in model.requests[0].messages[::2]] == [(PHOTO,), (PHOTO, PDF), ()]


async def test_a_refused_file_fails_its_own_message_and_no_later_one():
    takes = {PHOTO}

    def reply(request):
        if {file for m in request.messages for file in m.files} - takes:
            return ModelError("it cannot read that file", file_refused=True)
        return "Seen."

    model, agent = ScriptedModel({"a": reply}), qd.Agent("a", "Help.")
    runtime = qd.Runtime(model=model)
    await runtime.run(agent, [PHOTO], run_id="r")
    result = await runtime.follow_up(agent, "r", [PDF])
    assert result.status == "failed" and "cannot read that file" in result.reason
    assert (await runtime.follow_up(agent, "r", "Hello?")).status == "completed"
    assert model.requests[-1].messages[0].files == (PHOTO,)
    takes.clear()
    assert (await runtime.follow_up(agent, "r", "And now?")).status == "completed"


async def test_a_file_where_it_would_become_text_or_too_many_are_refused():
    runtime, agent = qd.Runtime(model=script()), Till().agent
    with pytest.raises(BadValue, match=r"input\.photo is a File"):
        await runtime.run(agent, {"photo": PHOTO})
    with pytest.raises(UsageError, match="texts or one state"):
        await runtime.run(agent, [PHOTO, b"bytes"])
    many = [qd.File(PDF.data + bytes([n]), PDF.media_type) for n in range(21)]
    with pytest.raises(UsageError, match="21 files"):
        await runtime.run(agent, many)


@pytest.mark.parametrize("last", ["Paid.", call("finish", reason="r", answer="Paid.")])
async def test_only_a_supervisors_answer_is_marked_and_a_later_message_streams(last):
    till = Till()
    signed = ["Looks right.", sign_off(True)]
    lines = [delegate("action", "Pay."), signed, "We open at nine.", last]
    model = ScriptedModel({"supervisor": lines, "action": [pay(500), "Worker's words."]})
    runtime, team = qd.Runtime(model=model), qd.Supervisor([till.agent])
    events = [e async for e in runtime.stream(team, "Refund 500.", run_id="r")]
    notice = events[-1].result.notice
    assert answers(events) == [notice] and sum(e.kind == "text" for e in events) > 1

    later = runtime.stream(team, "Hours?", run_id="r", follow_up=True, while_waiting=True)
    events = [e async for e in later]
    assert answers(events) == ["We open at nine.", f"\n\n{notice}"]
    assert events[-1].result.status == "paused"

    await runtime.approve(events[-1].result.pending[0].id, by="ops")
    events = []
    await runtime.resume(team, "r", on_event=events.append)
    assert answers(events) == ["Paid."] and till.paid == [500]


async def test_instructions_are_worked_out_once_for_a_task_and_kept_over_a_pause():
    calls = []

    async def rules(ctx):
        calls.append(ctx.agent)
        return f"The customer is {ctx.caller}."

    def duties(ctx):
        """Pays refunds. Nothing else."""
        return f"Pay {ctx.caller}."

    team = qd.Supervisor([qd.Agent("action", duties, tools=[Till().refund])], instructions=rules)
    lines = [delegate("action", "Pay."), sign_off(True), "Paid."]
    model = ScriptedModel({"supervisor": lines, "action": [pay(500), "Done."]})
    runtime = qd.Runtime(model=model)
    result = await runtime.run(team, "Refund 500.", caller="Ann")
    await runtime.approve(result.pending[0].id, by="ops")
    assert (await runtime.resume(team, result.run_id)).output == "Paid."
    assert calls == ["supervisor"] and "\naction: Pays refunds\n" in model.requests[0].instructions
    for request in (each for each in model.requests if each.agent in ("action", "supervisor")):
        assert request.instructions.endswith(
            "Pay Ann." if request.agent == "action" else "The customer is Ann."
        )


async def test_instructions_that_give_no_text_or_take_no_context_say_so():
    result = await qd.Runtime(model=script()).run(qd.Agent("action", lambda ctx: None), "Hi")
    assert result.status == "failed" and "must return text" in result.reason
    with pytest.raises(BadTeam, match="takes the context"):
        qd.Agent("a", lambda: "Help.")


async def test_a_state_comes_with_files_and_a_nested_teams_agent_does_not_speak_to_the_user():
    agent = qd.Agent("writer", "Write.")
    team = qd.Supervisor(
        [qd.Handoffs([agent])], route=lambda at: None if at.reports else "handoffs"
    )
    model = ScriptedModel({"writer": ["Written."]})
    events = [e async for e in qd.Runtime(model=model).stream(team, [{"topic": "mugs"}, PHOTO])]
    (task,) = model.requests[0].messages
    assert (task.text, task.files, answers(events)) == ('{"topic":"mugs"}', (PHOTO,), ["Written."])
