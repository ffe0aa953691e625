"""The words for a run's rows, live and in `show`."""

import re

import quarterdeck as qd
from quarterdeck.cli.timeline import Wording
from quarterdeck.testing import ScriptedModel, call
from tests.cli.shell import TEAM, Shell
from tests.journal.samples import last_rows, stories


def test_every_kind_of_event_and_every_choice_in_it_has_words():
    for name, story in stories():
        for row in last_rows(story):
            parts = Wording(full=True).of(row)
            line = "".join(part if isinstance(part, str) else part[0] for part in parts)
            assert line.strip() and "None" not in line, name
            is_about_a_model = row.kind in ("thinking", "thought")
            assert Wording(full=False).of(row) or is_about_a_model, name


def lines_of(printed):
    timed = (re.fullmatch(r" *[\d.]+s (.*)", line) for line in printed.splitlines())
    return [line[1] for line in timed if line]


def test_a_run_reads_the_same_live_as_it_does_in_show(tmp_path):
    shell = Shell(tmp_path)
    [item] = shell("run", TEAM, "refund 500", "--run-id", "t", "--json", code=3)["pending"]
    live = lines_of(shell.err)
    shell("approve", item["id"], "--by", "ops")
    shell("resume", TEAM, "t")
    live += ["ops decides: approve refund", *lines_of(shell.err)]
    *stored, answer = lines_of(shell("show", "t"))
    assert stored == live and '  action writes refund(amount="500")' in live
    assert "answers: Settled: refund 500" in answer


async def test_a_sign_off_that_wants_a_confirmation_is_shown(tmp_path):
    @qd.write_tool(policy=lambda: qd.allow())
    def refund(amount: int) -> str:
        return "paid"

    team = qd.Supervisor(
        [qd.Agent("action", "Refund.", tools=[refund])],
        route=lambda progress: None if progress.reports else "action",
        sign_off=lambda proposal: qd.confirm("Refund 5?"),
    )
    model = ScriptedModel({"action": [call("refund", amount=5)]})
    async with qd.Runtime(f"sqlite:///{tmp_path}/quarterdeck.db", model=model) as runtime:
        await runtime.run(team, "Refund 5.", run_id="t")
    assert "wants the user to confirm refund  (Refund 5?)" in Shell(tmp_path)("show", "t")
