import signal

import pytest

from tests import services
from tests.cli.shell import TEAM, Shell


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def test_resume_all_takes_the_runs_of_dead_processes_and_decided_ones(shell):
    shell("run", TEAM, "pay 5", "--run-id", "dead", code=-signal.SIGKILL, CRASH="after")
    shell("run", TEAM, "pay 600", "--run-id", "undecided", code=3)
    paused = shell("run", TEAM, "pay 500", "--run-id", "decided", "--json", code=3)
    shell("approve", paused["pending"][0]["id"], "--by", "ops")
    resumed = shell("resume", TEAM, "--all", "--json")
    assert {run["run_id"]: run["status"] for run in resumed} == {
        "dead": "completed",
        "decided": "completed",
    }
    assert shell.paid == ["5", "500"]


def test_runs_are_moved_to_postgres_erased_and_pruned(shell):
    there = {"QUARTERDECK_STORE": services.postgres_url()}
    shell("run", TEAM, "pay 5", "--run-id", "done")
    shell("run", TEAM, "pay 500", "--caller", "email=ada@example.com", code=3)
    assert shell("export", "runs.jsonl") == "Exported 2 runs.\n"
    shell("import", "runs.jsonl", "--store", "memory://", code=2)
    assert shell("import", "runs.jsonl", "--json", **there) == {
        "copied": 2,
        "skipped": {},
        "held": 2,
    }
    assert "--take-over" in shell.err
    assert shell("export", "moved.jsonl", "done", "--move") == "Exported 1 run.\n"
    assert shell("import", "moved.jsonl", "--json", **there)["held"] == 0
    shell("import", "runs.jsonl", "--take-over", code=1, **there)
    assert shell.err == "Skipped done: it is already in this store.\n"
    erase = ("erase", "--caller", "email=ada@example.com", "--by", "ops")
    assert shell(*erase, **there) == "Erased 1 run.\n"
    assert shell("prune", "--older-than", "0s", **there) == "Removed 1 run.\n"
    shell("run", TEAM, "pay 5", "--run-id", "done", code=2, **there)
    assert "pruned" in shell.err and shell.paid == ["5"]


def test_an_age_without_a_unit_is_refused(shell):
    shell("prune", "--older-than", "30", code=2)
    assert "such as 4h or 30d" in shell.err
