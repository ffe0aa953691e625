"""What the commands print as a run's answer, and as the next step."""

import json

import pytest

import quarterdeck as qd
from tests.cli.shell import TEAM, Shell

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


TWO_REFUNDS = """
import json
import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call

@qd.write_tool
def refund(order_id: str) -> str:
    return order_id

def desk(request):
    last = request.messages[-1]
    if last.role == "tool":
        return json.dumps({"paid": last.text})
    return call("refund", order_id=last.text)

text = qd.Agent("desk", "Pay.", tools=[refund])
typed = qd.Agent("desk", "Pay.", tools=[refund], returns=dict[str, str])
model = ScriptedModel({"desk": desk})
"""


@pytest.mark.parametrize("team", ["app:text", "app:typed"])
def test_a_resume_that_finishes_two_messages_prints_both_answers(tmp_path, team):
    shell = Shell(tmp_path)
    (tmp_path / "app.py").write_text(TWO_REFUNDS)
    shell("run", team, "A1", "--run-id", "r", code=3)
    more = ("--run-id", "r", "--follow-up", "--while-waiting", "--json")
    *_, confirmation = shell("run", team, "B2", *more, code=3)["pending"]
    shell("approve", confirmation["id"])
    for item in shell("resume", team, "r", "--json", code=3)["pending"]:
        shell("approve", item["id"])
    printed = shell("resume", team, "r")
    assert sorted(json.loads(each)["paid"] for each in printed.split("\n\n")) == ["A1", "B2"]
    assert shell.err.count("wrote: refund") == 2
    assert shell("show", "r").endswith(printed)


def test_a_follow_up_to_a_cancelled_run_is_refused(tmp_path):
    shell = Shell(tmp_path)
    shell("run", TEAM, "refund 500", "--run-id", "t", code=3)
    shell("cancel", "t")
    shell("run", TEAM, "refund 5", "--run-id", "t", "--follow-up", code=2)
    assert "was cancelled" in shell.err and shell.paid == []
