"""A small seeded share of the kill soak, and proof that its audit can fail."""

import json
import subprocess
import sys
from pathlib import Path

import quarterdeck as qd
from benchmarks.soaks import desk


def soak(*flags):
    """In a process of its own: the soak forks, which is not safe among pytest's threads."""
    command = [sys.executable, "-m", "benchmarks.soaks.kill", *flags]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def test_killed_runs_of_every_topology_end_right_on_both_stores():
    code, report = soak("--kills", "48")
    assert (code, report["faults"], report["kills"]) == (0, [], 48)
    assert len(report["kills_by_store_and_topology"]) == 2 * len(desk.TEAMS)


async def test_the_audit_finds_a_repeat_a_missing_approval_and_a_lost_run(tmp_path):
    class Flaky(desk.Ledger):
        def add(self, what, run_id, **details):
            super().add(what, run_id, **details)
            if what == "refunded" and len(self.lines("refunded")) == 1:
                raise ConnectionError("after paying")

    ledger = Flaky(tmp_path / "ledger")
    runtime = qd.Runtime(model=desk.scripted(), deps=ledger)
    while pending := (await runtime.run(desk.action, desk.TICKET, run_id="r")).pending:
        for item in pending:
            if item.args["order"] == "huge":
                await runtime.approve(item.id, by="someone who is not the operator")
            else:
                await desk.decide(runtime, ledger, item, careless=True)
    faults = desk.audit(ledger, await desk.statuses_of(runtime, ["r", "gone"]))
    assert faults[:3] == [
        "r: 'huge' was paid without approval",
        "r: 'small' was paid 2 times",
        "gone: the run is lost",
    ]
    assert "gone: 'small' was never paid" in faults
