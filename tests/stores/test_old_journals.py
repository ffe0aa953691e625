"""Runs that an earlier version paused. If these fail, an upgrade would strand users' runs."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import quarterdeck as qd
from benchmarks.soaks import desk

FIXTURES = Path(__file__).with_name("fixtures")
every_format = pytest.mark.parametrize("fixture", ["format-1"])


async def finish(store, fixture, tmp_path, imported):
    ledger = desk.Ledger(shutil.copy(FIXTURES / fixture / "ledger.jsonl", tmp_path))
    async with qd.Runtime(store, model=desk.scripted(), deps=ledger) as runtime:
        if imported:
            await runtime.import_runs(FIXTURES / fixture / "runs.jsonl", take_over=True)
        assert set((await desk.statuses_of(runtime, desk.TEAMS)).values()) == {"paused"}
        # The runs share a caller and their orders, so each is asked about the earlier ones' writes.
        for name, team in desk.TEAMS.items():
            for _ in range(4):
                for item in await runtime.pending(name):
                    await desk.decide(runtime, ledger, item)
                caller = {"email": "ada@example.com"}
                await runtime.run(team, desk.TICKET, run_id=name, caller=caller)
        return desk.audit(ledger, await desk.statuses_of(runtime, desk.TEAMS))


@every_format
async def test_an_old_export_resumes_in_every_store(store, fixture, tmp_path):
    assert await finish(store, fixture, tmp_path, imported=True) == []


@every_format
async def test_an_old_sqlite_file_resumes(fixture, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as db:
        db.executescript((FIXTURES / fixture / "sqlite.sql").read_text("utf-8"))
    assert await finish(f"sqlite:///{tmp_path}/old.db", fixture, tmp_path, imported=False) == []
