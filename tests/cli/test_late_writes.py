import csv
import json
import os
import time
from decimal import Decimal

import pytest

import quarterdeck as qd
from quarterdeck.cli import main
from quarterdeck.testing import ScriptedModel
from tests.cli import billing

TEAM = "tests.cli.billing:team"


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, and gives its output, then its progress."""
    monkeypatch.setenv("QUARTERDECK_STORE", f"sqlite:///{tmp_path}/runs.db")
    monkeypatch.setattr(billing, "BANK", {})

    def run(*words, code=0):
        monkeypatch.setattr("sys.argv", ["quarterdeck", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == code, err
        return json.loads(out) if "--json" in words else out + err

    return run


def test_an_accepted_write_is_listed_settled_shown_and_resolved(shell, monkeypatch):
    ran = shell("run", TEAM, "A 60", "--run-id", "t1", "--app-version", "v7")
    assert "accepted, not final: re_1" in ran and "wrote:" not in ran
    assert shell("writes", "--open-for", "1h", "--json") == []
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 7200)
    [write] = shell("writes", "--open-for", "1h", "--app-version", "v7", "--json")
    assert shell("writes", "--app-version", "v6", "--json") == []
    assert "--open-for takes" in shell("writes", "--open-for", "long", code=2)

    key = write["id"]
    assert "--happened" in shell("settle", key, code=2)
    assert "nothing was changed" in shell("settle", "nope", "--happened", code=2)
    assert "only recorded" in shell("settle", key, "--happened", "--at", "2020-01-01", "--by", "li")
    shell("settle", key, "--not-happened", "--reason", "card closed", "--by", "bank")
    assert shell("writes", "--open-for", "0s", "--json") == []
    assert "bank said not_done (card closed)" in shell("writes", "--changes")

    [item] = shell("approvals", "--json")
    assert f"Failed write {item['id']}  run t1" in shell("approvals")
    shell("resolve", item["id"], "--by", "ops")
    shown = shell("show", "t1", "--full")
    for words in (
        "li says that refund happened, which is only recorded",
        "bank says that refund did not happen  (card closed)",
        "ops closes the report on refund",
        f"version v7, model {write['model']}, prompts {write['prompts']}",
    ):
        assert words in shown
    prompts = shell("show", "t1", "--prompts")
    assert prompts.startswith(f"prompts {write['prompts']}, of billing:\n  Refund what is asked.")

    assert "Removed 1 run" in shell("prune", "--older-than", "0s")
    shell("settle", key, "--happened", "--by", "bank")
    assert "Write that did happen" in shell("approvals")
    assert "Resolved" in shell("resolve", shell("approvals", "--json")[0]["id"], "--by", "ops")


def test_resuming_all_asks_the_provider_first(shell):
    shell("run", TEAM, "A 5")
    paused = shell("run", TEAM, "lost 6", "--run-id", "t", "--app-version", "v7", code=3)
    assert f"resume {TEAM} t --app-version v7" in paused
    billing.BANK |= {"A": "re_1", "lost": "re_2"}
    assert [run["status"] for run in shell("resume", TEAM, "--all", "--json")] == ["completed"]
    assert [write["outcome"] for write in shell("writes", "--json")] == ["ok", "ok"]


@pytest.mark.parametrize("name", ["guard", "gateway"])
def test_resuming_all_with_tools_asks_about_the_writes_of_other_agents(shell, monkeypatch, name):
    monkeypatch.setattr(billing, "tools", [billing.refund], raising=False)
    runtime = qd.Runtime(os.environ["QUARTERDECK_STORE"], model=ScriptedModel({}))
    guard = runtime.guard(billing.tools, run_id="t", name=name)
    guard.user_said_sync("Refund A.", id="1")
    assert (
        guard.call_sync("refund", {"order_id": "A", "amount": 5}, call_id="1").status == "accepted"
    )
    billing.BANK["A"] = "re_1"
    assert "is now ok" in shell("resume", "tests.cli.billing:tools", "--all")


def test_a_call_with_no_message_is_shown_with_its_allowance_once(shell):
    allowances = [qd.Allowance("tips", limit=0)]
    tip = qd.write_tool(
        lambda: 1, name="tip", policy=lambda: qd.allow(), asked_for=False, allowances=allowances
    )
    guard = qd.Runtime(os.environ["QUARTERDECK_STORE"]).guard([tip], run_id="t")
    guard.call_sync("tip", {}, call_id="1")
    assert shell("approvals").count("over the allowance 'tips'") == 1
    assert "null" not in shell("show", "t")


def test_a_spreadsheet_can_sum_the_ledger_of_a_batch(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("QUARTERDECK_APP_VERSION", "v8")
    (tmp_path / "tickets.csv").write_text("id,text\n1,A 60.10\n2,B -5.05\n")
    shell("run", TEAM, "--from", str(tmp_path / "tickets.csv"), code=3)
    shell("approve", shell("approvals", "--json")[0]["id"], "--by", "ops")  # it is negative
    shell("resume", TEAM, "--all")
    rows = list(csv.DictReader(shell("writes", "--csv").splitlines()))
    assert sum(Decimal(row["args.amount"]) for row in rows) == Decimal("55.05")
    cells = {(row["outcome"], row["args.outcome"], row["version"]) for row in rows}
    assert cells == {("accepted", "'=1+1", "v8")}
    assert "args.lines" not in rows[0] and json.loads(rows[0]["args"])["lines"] == [1]


def test_the_ledger_names_who_confirmed(shell, tmp_path):
    @qd.write_tool(policy=lambda: qd.confirm("Sure?"), asked_for=False)
    def cancel(order_id: str):
        """Cancel an order."""

    runtime = qd.Runtime(f"sqlite:///{tmp_path}/runs.db")
    guard = runtime.guard([cancel], run_id="chat")
    item = guard.call_sync("cancel", {"order_id": "A"}, call_id="1").pending
    shell("approve", item.id, "--by", "hotline")
    assert guard.call_sync("cancel", {"order_id": "A"}, call_id="1").ok
    assert "hotline" in shell("writes")
    assert next(csv.DictReader(shell("writes", "--csv").splitlines()))["confirmed_by"] == "hotline"
