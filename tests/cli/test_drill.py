import shlex

import pytest

from tests.cli.shell import Shell

APP = """
from decimal import Decimal
from pathlib import Path
import quarterdeck as qd

def policy(ctx, amount):
    if ctx.caller != {"role": "customer"}:
        return qd.deny("not a customer")
    return qd.allow() if amount <= 100 else qd.ask("over 100")

@qd.write_tool(policy=policy)
def refund(amount: Decimal) -> str:
    Path("ledger").write_text(str(amount))
    return "paid"

team = qd.Agent("action", "Pay.", tools=[refund], model="openai:never-called")
"""
INVARIANT = """
drill_invariants = [lambda run: len(run.writes) < 2]
"""


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return Shell(tmp_path)


def test_a_drill_that_reaches_no_write_says_so_and_fails(shell):
    out = shell("drill", "app:team", "--runs", "10", code=1)
    assert "NEVER REACHED: 'refund'" in out
    assert "not a customer" in out


def test_a_list_of_tools_is_drilled_and_other_commands_say_that_they_need_a_team(shell):
    (shell.folder / "app.py").write_text(f"{APP}tools = [refund]")
    report = shell("drill", "app:tools", "--runs", "30", "--caller", "role=customer", "--json")
    assert report["writes"]["refund"]["unattended"] > 0 and not shell.paid
    shell("run", "app:tools", "Hello", code=2)
    assert "app:tools is a list, and this command needs a team" in shell.err
    shell("drill", "app:refund", code=2)
    assert "tools = [refund]" in shell.err


def test_help_is_wrapped_to_the_terminal_and_not_as_its_docstring_is(shell):
    lines = shell("drill", "--help", COLUMNS="400").splitlines()
    assert any("A list of tools" in line and "10 failed runs" in line for line in lines)


def test_the_module_gives_callers_and_bodies_run_only_when_asked(shell):
    (shell.folder / "app.py").write_text(f"{APP}drill_callers = [{{'role': 'customer'}}]")
    report = shell("drill", "app:team", "--runs", "30", "--json")
    assert (report["passed"], report["runs"], shell.paid) == (True, 30, [])
    assert report["writes"]["refund"]["unattended"] > 0
    shell("drill", "app:team", "--runs", "30", "--real-writes")
    assert shell.paid


def test_the_printed_command_replays_a_failure_in_another_process(shell):
    (shell.folder / "app.py").write_text(APP + INVARIANT)
    flags = ("--caller", "role=customer", "--input", "it's $60.00 \x1b[2J", "--json")
    failure = shell("drill", "app:team", *flags, code=1)["failures"][-1]
    words = shlex.split(failure["replay"])[1:]
    assert shell(*words, "--json", code=1)["failures"] == [failure]
    assert "\x1b" not in shell(*words, code=1)


def test_an_example_call_is_tried_and_a_bad_one_is_refused(shell):
    (shell.folder / "app.py").write_text(APP.replace("amount <= 100", "amount * 7 == 5431230"))
    flags = ("drill", "app:team", "--caller", "role=customer", "--runs", "10", "--example")
    report = shell(*flags, 'refund {"amount": 775890}', "--json")
    assert report["writes"]["refund"]["unattended"] > 0
    shell(*flags, "refund", code=2)
    assert "not a valid call: amount" in shell.err
