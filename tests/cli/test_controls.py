import csv

from tests.cli.shell import TEAM, Shell


def test_a_write_is_frozen_lifted_listed_and_erased(tmp_path):
    shell, ada = Shell(tmp_path), ("--caller", "email=ada@example.com")
    shell("run", TEAM, "pay 5", *ada, "--caller", "via=web", "--run-id", "first")
    assert shell("freeze", "pays", code=2) == "" and "Nothing was frozen" in shell.err
    assert "Froze every write" in shell("freeze", "--by", "ops", "--reason", "incident")
    shell("run", TEAM, "pay 6", code=3)
    assert "frozen by ops: incident" in shell.err
    assert "no freeze on 'pay'" in shell("unfreeze", "pay") and "incident" in shell.out
    assert shell("unfreeze", "--json") == {"freezes": []}
    shell("resume", TEAM, "--all")

    first, second = shell("writes", "--json")
    assert (shell.paid, first["caller"]["via"], second["outcome"]) == (["5", "6"], "web", "ok")
    [row] = csv.DictReader(shell("writes", "--csv", "--since", "2020-01-01", *ada).splitlines())
    assert row["idempotency_key"] == first["idempotency_key"]
    assert [run["run_id"] for run in shell("runs", *ada, "--json")] == ["first"]

    assert shell("erase", *ada, code=2) == "" and "left 1 run" in shell.err
    assert shell("erase", *ada, "--partial") == "Erased 1 run.\n"
    assert "(erased)" in shell("writes") and "ada@" not in shell.out
