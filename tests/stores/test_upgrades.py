"""Stores from before the ledger. The fixtures are dumps of runs of the till, by that version."""

import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest

import quarterdeck as qd
from tests import services
from tests.stores.samples import paying
from tests.till import Till

FIXTURES = Path(__file__).with_name("fixtures") / "before-the-ledger"
WRITES = [
    ("two messages", 1, "ok", ()),
    ("two messages", 2, "ok", ()),
    ("approved", 300, "ok", ("maria",)),
    ("declined", 5, "not_done", ()),
    ("in doubt", 6, "in_doubt", ()),
    ("tried again", 7, "ok", ()),
]
KILLED_MIDWAY = """
import asyncio, os, sys
from quarterdeck.stores import open_store
from quarterdeck.stores import upgrades

def writes_of(run, entries, real=upgrades.writes_of):
    return os.kill(os.getpid(), 9) if run.run_id == "in doubt" else real(run, entries)

upgrades.writes_of = writes_of
asyncio.run(open_store(sys.argv[1]).open())
"""
MIGRATING = """
import asyncio, sys
from quarterdeck.stores import open_store

store = open_store(sys.argv[1])
store._may_need_mending = False  # that comes after the migrations, and uses today's fields
asyncio.run(store.open())
"""


@contextmanager
def connected(url):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)) as db:
            yield db
    else:
        with psycopg.connect(url, autocommit=True, options="-c search_path=quarterdeck") as db:
            yield db


def contents(url):
    with connected(url) as db:
        tables = ("runs", "events", "items")
        return [db.execute(f"SELECT * FROM {name} ORDER BY 1, 2").fetchall() for name in tables]


@pytest.fixture(params=["sqlite", "postgres"])
def old(request, tmp_path):
    url = services.store_url(request.param, tmp_path)
    with connected(url) as db:
        load = getattr(db, "executescript", db.execute)
        load((FIXTURES / f"{request.param}.sql").read_text("utf-8"))
    return url


async def writes(runtime):
    return [(w.run_id, w.args["amount"], w.outcome, w.approvers) for w in await runtime.writes()]


async def test_an_upgrade_that_is_killed_changes_nothing_and_the_next_is_whole(old):
    before = contents(old)
    assert subprocess.call([sys.executable, "-c", KILLED_MIDWAY, old]) == -signal.SIGKILL
    assert contents(old) == before

    async with paying(old) as runtime:
        _, events, items = contents(old)
        assert (await writes(runtime), events) == (WRITES, before[1])
        # An approval that waits gains its subjects, and nothing else of an item changes.
        as_before = [(*row[:-1], re.sub(r',"subjects":\["\w+"\]', "", row[-1])) for row in items]
        assert as_before == before[2]
        ada = await runtime.runs(caller={"email": "ada@example.com"})
        assert ada == await runtime.runs(search="ADA@") and ada[1].caller_value["via"] == "web"
        replies = [e.data for e in await runtime.events("two messages") if e.kind == "model_reply"]
        tokens = sum(reply["input_tokens"] + reply["output_tokens"] for reply in replies)
        assert ada[1].tokens < ada[1].total_tokens == tokens
        assert ada[1].total_cost == sum(Decimal(reply["cost"]) for reply in replies)

        waiting, doubt = await runtime.pending()
        await runtime.resolve(doubt.id, happened=True, by="ops")
        await runtime.approve(waiting.id, by="omar")
        await runtime.resume(Till().agent, "waiting")
        assert (await writes(runtime))[4:] == [
            ("in doubt", 6, "ok", ()),
            WRITES[5],
            ("waiting", 400, "ok", ("omar",)),
        ]
        assert (await runtime.erase({"email": "ada@example.com"}, partial=True)).writes == 3


@pytest.mark.parametrize("damage", ["not JSON", "[]", "{}"])
async def test_a_corrupt_run_does_not_keep_the_store_shut(old, damage):
    with connected(old) as db:
        db.execute(f"UPDATE events SET data = '{damage}' WHERE data LIKE '%ada@%' OR key = '1.1'")
    async with paying(old) as runtime:
        assert (await writes(runtime))[-4:] == WRITES[-4:]


def test_the_released_migrations_do_not_depend_on_todays_fields(old, tmp_path):
    package = shutil.copytree(Path(qd.__file__).parent, tmp_path / "next" / "quarterdeck")
    module = package / "core" / "store.py"
    text = module.read_text()
    for last_field in ("    frozen: tuple[str, ...] = ()\n", "    result: str | None\n"):
        assert text.count(last_field) == 1
        text = text.replace(last_field, f"{last_field}    added_later: int = 0\n")
    module.write_text(text)
    environment = {**os.environ, "PYTHONPATH": str(package.parent)}
    subprocess.run([sys.executable, "-c", MIGRATING, old], env=environment, check=True)
    with connected(old) as db:
        found = db.execute("SELECT run_id, outcome FROM writes ORDER BY time").fetchall()
    assert found == [(run_id, outcome) for run_id, _, outcome, _ in WRITES]
