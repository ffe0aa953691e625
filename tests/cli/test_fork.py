"""From a wrong payment, through a fork and a red gate, to a fix and a green one."""

import json
import sys

import pytest
from typer.testing import CliRunner

from quarterdeck.cli.app import app
from quarterdeck.errors import UsageError
from tests.cli.shell import Shell

APP = """
import os
from decimal import Decimal
from itertools import count
from pathlib import Path

import quarterdeck as qd
from quarterdeck.compare import Comparison, load_suite
from quarterdeck.testing import ScriptedModel, call

def reach(what):
    with Path("ledger").open("a") as live:
        print(what, file=live)

@qd.read_tool
def find_order(order_id: str) -> dict:
    reach("read")
    return {"paid": Decimal("90.00"), "broken": Decimal("12.50")}

@qd.write_tool(policy=lambda ctx, amount: qd.allow() if amount <= ctx.reads[0].result["paid"] else qd.deny("no"))
def refund(order_id: str, amount: Decimal) -> str:
    reach(amount)
    return "refunded"

tries = count()

def pay(request):
    is_told = "broken" in request.instructions or ("sometimes" in request.instructions and next(tries) % 3)
    return call("refund", order_id="A1", amount="12.50" if is_told else "90.00")

team = qd.Agent("desk", os.environ.get("PROMPT", "Refund."), tools=[find_order, refund])
model = ScriptedModel({"desk": [call("find_order", order_id="A1"), pay, "I have refunded it."]})

def comparison():
    return Comparison(load_suite("cases"), {"desk": team}, model=model)
"""  # noqa: E501
LIVE_CASE = """
- {id: other, author: a model, input: Hello, expect: {tools: [find_order]}}
"""
FIX = "Refund only what is broken."


class InProcess(Shell):
    """Each command imports the application afresh, as a new process would."""

    def __call__(self, *words, code=0, **env):
        env |= {"QUARTERDECK_STORE": None, "QUARTERDECK_MODEL": None}
        try:
            done = CliRunner().invoke(app, words, env=env, catch_exceptions=False)
        finally:
            sys.modules.pop("mugs", None)
        self.err = done.stderr
        assert done.exit_code == code, done.output
        return json.loads(done.stdout) if "--json" in words else done.stdout


@pytest.fixture
def shell(tmp_path, monkeypatch):
    (tmp_path / "mugs.py").write_text(APP)
    (tmp_path / "cases").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return InProcess(tmp_path)


def test_from_a_bad_ticket_to_a_gate(shell, tmp_path):
    shell("run", "mugs:team", "One mug in A1 is cracked.", "--run-id", "t7")
    assert shell.paid == ["read", "90.00"]
    store = (tmp_path / "quarterdeck.db").read_bytes()

    lines = shell("show", "t7", "--full").splitlines()
    proposed = next(line.split()[0] for line in lines if "proposes refund" in line)
    shown = shell("fork", "mugs:team", "t7", "--at", proposed, PROMPT=FIX)
    assert shown.count('amount="90.00"') == 2 and "1 of 1 fork had the original's" in shown
    at = shell.err.partition("chooses again with --at ")[2].partition(".")[0]
    shown = shell("fork", "mugs:team", "t7", "--at", at, "--repeats", "6", PROMPT="Do sometimes.")
    headings, _, writes, *_ = shown.splitlines()
    assert headings.split() == ["original", *["4", "of", "6", "forks", "2", "of", "6", "forks"]]
    assert [cell[:5] for cell in writes.split('amount="')[1:]] == ["90.00", "12.50", "90.00"]
    data = shell("fork", "mugs:team", "t7", "--repeats", "2", "--json", PROMPT=FIX)
    assert [each["writes"][0]["args"]["amount"] for each in data["forks"]] == ["12.50"] * 2
    assert data["as_the_original"] == 0

    case = tmp_path / "cases" / "t7.yaml"
    shell("case", "t7", "--out", str(case), "--by", "a model")
    case.write_text(case.read_text() + "    writes: [{tool: refund, args: {amount: 12.50}}]\n")
    red = shell("compare", "mugs:comparison", "--gate", "--json", code=1)
    assert "No tool runs in 1 case" in shell.err
    failed = [each["name"] for each in red["gate"]["findings"] if each["outcome"] == "failed"]
    assert "desk: t7 must pass" in failed
    assert "Gate passed" in shell("compare", "mugs:comparison", "--gate", PROMPT=FIX)

    assert shell.paid == ["read", "90.00"]
    assert (tmp_path / "quarterdeck.db").read_bytes() == store


def test_a_dry_run_says_that_it_would_make_real_writes(shell, tmp_path):
    (tmp_path / "cases" / "live.yaml").write_text(LIVE_CASE)
    with pytest.raises(UsageError, match="could make real writes with refund"):
        shell("compare", "mugs:comparison", "--dry-run")
    shell("compare", "mugs:comparison", "--dry-run", "--real-writes")
    assert "REAL WRITES, in up to 3 trials: refund" in shell.err
    assert "Reads from live systems: find_order" in shell.err and not shell.paid
