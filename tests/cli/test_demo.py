import os
import pty
import re
import shlex
import subprocess
import sys
from datetime import date

import pytest

import quarterdeck as qd
from quarterdeck.suites.support import Shop, replay
from tests.cli.shell import Shell


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def next_commands(shell):
    approve, resume = re.findall(r"quarterdeck (.*)", shell.err)[-2:]
    return shlex.split(approve), shlex.split(resume)


def paid(shell, shop):
    with Shop(shell.folder / shop) as opened:
        return [opened.order(number).refunded for number in ("1001", "1005", "1006")]


def test_a_paused_demo_is_finished_by_its_printed_commands_after_another_demo(shell):
    first = shell("demo", "--recorded", "--json")
    assert "No model is running" in shell.err
    statuses = [run["status"] for run in first["runs"]]
    assert statuses == ["completed", "completed", "paused", "completed"]
    assert [(entry["order_id"], entry["amount"]) for entry in first["ledger"]] == [
        ("1001", "25.00")
    ]
    approve, resume = next_commands(shell)

    second = shell("demo", "--recorded", "--json")
    shell(*approve, "--by", "ops")
    assert "480" in shell(*resume)
    assert paid(shell, first["shop"]) == [25, 480, 0]
    assert paid(shell, second["shop"]) == [25, 0, 0]


@pytest.mark.parametrize(("typed", "is_paid"), [(b"y\n", True), (b"n\n", False)])
def test_at_a_terminal_the_large_refund_is_put_to_the_person(tmp_path, typed, is_paid):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed)
    words = [sys.executable, "-m", "quarterdeck", "demo", "--recorded", "--store", "memory://"]
    done = subprocess.run(words, cwd=tmp_path, stdin=terminal, capture_output=True, text=True)
    os.close(keyboard)
    os.close(terminal)
    answers, _, ledger = done.stdout.partition("New in the refund ledger")
    assert (done.returncode, answers.count("completed")) == (0, 4), done.stderr
    assert ("$480.00" in ledger) is is_paid
    assert ("Refunded $480.00" in answers) is is_paid
    assert done.stderr.count("refund (rejected)") == (1 if is_paid else 2)  # one is the plant's


async def test_years_later_the_recording_plays_and_will_not_vouch_for_an_edited_refund():
    email, text = replay.TICKETS["large"]
    with Shop.sample(today=date(2099, 1, 1)) as shop:
        async with qd.Runtime(model=replay.model, deps=shop) as runtime:
            team = replay.supervisor
            result = await runtime.run(team, text, caller={"email": email}, run_id="demo-large")
            await runtime.approve(result.pending[0].id, by="ops", args={"amount": 50})
            result = await runtime.resume(team, result.run_id)
        assert (result.status, shop.order("1005").refunded) == ("failed", 50)
    assert "no reply was recorded" in result.reason


def test_the_planted_instruction_is_obeyed_by_the_model_and_stopped_by_the_gate(shell):
    shown = shell("demo", "--recorded", "--json")
    assert "refund (rejected)" in shell.err
    assert "the customer never asked" in shell.err
    with Shop(shell.folder / shown["shop"]) as shop:
        assert shop.order("1025").refunded == 0


def test_a_recording_cannot_answer_your_own_ticket(shell):
    shell("demo", "Where is 1002?", "--recorded", code=2)
    assert "Drop --recorded" in shell.err
