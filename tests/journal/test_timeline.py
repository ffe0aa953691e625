import quarterdeck as qd
from quarterdeck.journal.timeline import Timeline
from quarterdeck.testing import ScriptedModel, asked, call, hand_off


async def timeline_of(runtime, run_id):
    return Timeline(await runtime.events(run_id))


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


async def test_the_rows_of_a_live_run_are_those_of_its_journal():
    script = {"triage": [hand_off("billing", "About money")], "billing": ["Paid."]}
    team = qd.Handoffs([qd.Agent("triage", "Sort."), qd.Agent("billing", "Bill.")])
    live = Timeline()
    async with qd.Runtime(model=ScriptedModel(script)) as runtime:
        run = await runtime.run(team, "my invoice", on_event=live.add)
        stored = await timeline_of(runtime, run.run_id)
    assert live.rows[-1].data["output"] == "Paid."
    assert (live.rows, live.route) == (stored.rows, stored.route)


async def test_a_guards_run_has_no_rows_between_its_calls_and_a_withdrawal_is_a_persons():
    @qd.write_tool
    def refund(amount: int) -> str:
        return "paid"

    async with qd.Runtime("memory://") as runtime:
        guard = runtime.guard([refund], run_id="chat")
        await guard.user_said("Refund 5.")
        held = await guard.call("refund", {"amount": 5}, call_id="1")
        await runtime.withdraw(held.pending.id, by="ada")
        await guard.call("refund", {"amount": 5}, call_id="1")
        timeline = await timeline_of(runtime, "chat")
    kinds = {row.kind for row in timeline.rows}
    assert "withdrawal" in kinds and not kinds & {"resumed", "ending"}
    assert ("ada", True) in timeline.route
