import json

import pytest

from quarterdeck.compare import load_suite
from quarterdeck.files import BadFile
from tests.cli.shell import TEAM, Shell
from tests.testing.backtests.logs import apart, chat

MODULE = """
import os
import quarterdeck as qd

def policy(ctx, amount):
    return qd.allow() if amount <= ctx.deps else qd.deny(f"too much for {ctx.caller}")

@qd.write_tool(policy=policy)
def refund(order_id: str, amount: int): ...

tools = [refund]
deps = eval(os.environ.get("MOST", "100"))

def backtest_caller(row):
    return row["who"]
"""


def test_a_change_of_policy_is_listed_and_fails_as_asked(tmp_path):
    shell, command = Shell(tmp_path), ("backtest", "shop:tools", "--from", "log.jsonl")
    (tmp_path / "shop.py").write_text(MODULE)
    row = json.dumps(chat("a", apart(5, 50, 500), who="ada\x1b[2J"))
    (tmp_path / "log.jsonl").write_text(f"{row}\nnot json\n")
    assert shell(*command, "--json")["counts"]["deny"] == 1
    assert "log.jsonl, line 2" in shell.err
    (tmp_path / "main.json").write_text(shell.out)
    text = shell(*command, "--baseline", "main.json", code=1, MOST="10")
    assert "stopped 2 of 3 writes" in text and "a, write 2, refund: allow → deny" in text
    assert "too much for ada" in text and "\x1b" not in text
    shell(*command, "--baseline", "main.json", "--fail-on", "looser", MOST="10")
    assert "the policy failed: [private] TypeError" in shell(*command, code=1, MOST="None")


def test_a_policy_that_fails_for_want_of_a_caller_is_told_how_to_get_one(tmp_path):
    shell, command = Shell(tmp_path), ("backtest", "shop:tools", "--from", "log.jsonl")
    module = MODULE.replace("backtest_caller", "unused").replace("ctx.deps", "int(ctx.caller['n'])")
    (tmp_path / "shop.py").write_text(module)
    (tmp_path / "log.jsonl").write_text(json.dumps(chat("a", 5)))
    assert "pass --caller NAME=VALUE" in shell(*command, code=1)
    assert "--caller" not in shell(*command, "--caller", "n=9")


def test_a_backtest_that_judged_nothing_fails(tmp_path):
    shell = Shell(tmp_path)
    (tmp_path / "shop.py").write_text(MODULE)
    (tmp_path / "log.jsonl").write_text(json.dumps(chat("a", "Hello.", who="ada")))
    assert "Nothing was judged" in shell("backtest", "shop:tools", "--from", "log.jsonl", code=1)
    assert "Check that the log has calls" in shell.err


def test_a_stored_run_is_backtested_and_becomes_a_case(tmp_path):
    shell, first = Shell(tmp_path), "no: 007\n# refund 500"
    [item] = shell("run", TEAM, first, "--run-id", "r", "--caller", "id=007", "--json", code=3)[
        "pending"
    ]
    shell("approve", item["id"], "--args", "amount=90")
    shell("resume", TEAM, "r")
    report = shell("backtest", TEAM, "--store", "sqlite:///quarterdeck.db", "--json")
    assert [(c["conversation"], c["action"]) for c in report["calls"]] == [("r", "ask")]
    assert shell.paid == ["90"]

    shell("case", "r", "--by", "a model", "--out", "case.yaml")
    with pytest.raises(BadFile, match="it has no checks"):
        load_suite(file := tmp_path / "case.yaml")
    head, hints = file.read_text().split("should have happened.\n")
    hints = hints.partition("    # It ended")[0].replace("    # ", "    ")
    file.write_text(f"{head}\n{hints.replace('facts: []', 'facts: [sorry]')}")
    [case] = load_suite(file).cases
    assert (case.input, case.caller) == (first, {"id": "007"})
    assert [call.args for call in case.expect.writes] == [{"amount": "90"}]
    assert [(edit.args, edit.to) for edit in case.approver.edit] == [
        ({"amount": "500"}, {"amount": "90"})
    ]
    shell("case", "r", "--out", "case.yaml", code=2)
