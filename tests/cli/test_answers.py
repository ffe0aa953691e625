"""What the commands print as a run's answer, and as the next step."""

import quarterdeck as qd
from tests.cli.shell import Shell

APP = """
import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call, delegate, sign_off

@qd.write_tool
def refund(amount: int) -> str: ...

team = qd.Supervisor([qd.Agent("lookup", "Look."), qd.Agent("action", "Pay.", tools=[refund])])
model = ScriptedModel({
    "supervisor": [delegate("lookup", "Look."), delegate("action", "Pay."), sign_off(True)],
    "lookup": ["A likely fraud."],
    "action": [call("refund", amount=5)],
})
"""


def test_a_workers_report_is_not_printed_as_a_paused_runs_answer(tmp_path):
    shell = Shell(tmp_path)
    (tmp_path / "app.py").write_text(APP)
    assert shell("run", "app:team", "Refund 5.", "--run-id", "r", code=3) == ""
    assert shell("show", "r").count("A likely fraud.") == 1  # as the report that it is


async def test_a_guarded_run_is_left_to_its_application_and_shown_as_its_calls(tmp_path):
    @qd.write_tool
    def refund(amount: int) -> str:
        return "paid"

    shell = Shell(tmp_path)
    async with qd.Runtime(f"sqlite:///{tmp_path}/quarterdeck.db") as runtime:
        guard = runtime.guard([refund], run_id="chat", name="chatbot")
        await guard.user_said("Refund 5.")
        shell("approve", (await guard.call("refund", {"amount": 5}, call_id="1")).pending.id)
        assert "your application" in shell.err and "quarterdeck resume" not in shell.err
        await guard.call("refund", {"amount": 5}, call_id="1")
    shown = shell("show", "chat")
    assert "refund ok: paid" in shown
    assert not any(noise in shown for noise in ("resumed", "ends: completed", "null"))
