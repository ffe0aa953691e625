"""Write the fixture for the current journal format: a paused run of every topology.

    python -m scripts.journal_fixture

Run it once for each new format. A released fixture is never written again, since every later
version must resume it as it is.
"""

import asyncio
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import quarterdeck as qd
from benchmarks.soaks import desk
from quarterdeck.core.events import JOURNAL_FORMAT

FOLDER = Path(__file__).parent.parent / "tests" / "stores" / "fixtures" / f"format-{JOURNAL_FORMAT}"


async def write(scratch):
    ledger = desk.Ledger(FOLDER / "ledger.jsonl")
    async with qd.Runtime(f"sqlite:///{scratch}", model=desk.scripted(), deps=ledger) as runtime:
        for name, team in desk.TEAMS.items():
            await runtime.run(team, desk.TICKET, run_id=name, caller={"email": "ada@example.com"})
        await runtime.export_runs(FOLDER / "runs.jsonl")
    with closing(sqlite3.connect(scratch)) as db:
        names = ("application_id", "user_version")
        pragmas = [f"PRAGMA {n} = {db.execute(f'PRAGMA {n}').fetchone()[0]};" for n in names]
        (FOLDER / "sqlite.sql").write_text("\n".join([*pragmas, *db.iterdump(), ""]), "utf-8")


if __name__ == "__main__":
    if FOLDER.exists():
        raise SystemExit(f"{FOLDER} exists. Delete it only if that format was never released.")
    FOLDER.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(write(Path(folder, "runs.db")))
