import quarterdeck as qd
from quarterdeck.journal.record import Record
from quarterdeck.journal.timeline import Timeline
from quarterdeck.testing import ScriptedModel, asked, call, hand_off


async def timeline_of(runtime, run_id):
    events = await runtime.events(run_id)
    return Timeline(Record.load(run_id, events), events)


async def test_a_conversation_that_is_handed_over_names_each_agent_once():
    script = {"triage": [hand_off("billing", "About money")], "billing": ["Paid.", "Welcome."]}
    team = qd.Handoffs([qd.Agent("triage", "Sort."), qd.Agent("billing", "Bill.")])
    async with qd.Runtime(model=ScriptedModel(script)) as runtime:
        run = await runtime.run(team, "my invoice")
        await runtime.follow_up(team, run.run_id, "thanks")
        timeline = await timeline_of(runtime, run.run_id)
    assert [stop.name for stop in timeline.route] == ["handoffs", "triage", "billing"]
    reports = [row.data for row in timeline.rows if row.kind == "report"]
    assert reports == [{"output": "Paid."}, {"output": "Welcome."}]


async def test_a_call_is_one_row_that_changes_with_its_result_and_the_judge_is_no_stop():
    @qd.write_tool(policy=lambda: qd.ask("always"), asked_for="a refund")
    def refund(amount: int) -> str:
        return "Done."

    script = {"clerk": [call("refund", amount=5), "Paid."], "asked_for": [asked(True)]}
    team = qd.Agent("clerk", "Pay.", tools=[refund])
    async with qd.Runtime(model=ScriptedModel(script)) as runtime:
        run = await runtime.run(team, "refund me")
        await runtime.approve(run.pending[0].id, by="maria")
        await runtime.resume(team, run.run_id)
        timeline = await timeline_of(runtime, run.run_id)
    assert [row.kind for row in timeline.rows] == [
        "message", "thought", "tool_request", "verdict", "thought", "asked", "pending",
        "decision", "resumed", "intent", "thought", "ending",
    ]  # fmt: skip
    write = timeline.rows[-3]
    assert (write.data["returned"]["result"], write.changed) == ("Done.", write.seq + 1)
    assert timeline.route == [("clerk", False), ("maria", True), ("clerk", False)]
