"""The billing desk of `examples/billing`, as its README runs it."""

import asyncio
import contextlib
import runpy
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import quarterdeck as qd
from quarterdeck.integrations.mcp import RemoteError
from quarterdeck.testing import ScriptedModel
from tests.serve.serving import Process, until

EXAMPLE = Path(__file__).parents[3] / "examples" / "billing"


def rows(folder, query):
    with contextlib.closing(sqlite3.connect(folder / "payments.db", isolation_level=None)) as db:
        return db.execute(query).fetchall()


async def test_a_day_ends_with_a_ledger_that_matches_the_bank(tmp_path, monkeypatch):
    monkeypatch.delenv("QUARTERDECK_MODEL", raising=False)
    monkeypatch.delenv("QUARTERDECK_STORE", raising=False)
    shutil.copytree(EXAMPLE, tmp_path, ignore=shutil.ignore_patterns("*.db*"), dirs_exist_ok=True)
    with Process(
        tmp_path, "serve", "desk:team", "--gateway", "desk:tools", "--port", "0"
    ) as server:
        day = [sys.executable, "day.py", await server.printed(r"http://[\d.]+:\d+(?=\s)")]
        await asyncio.to_thread(subprocess.run, day, cwd=tmp_path, check=True)

        async with qd.Runtime(f"sqlite:///{tmp_path}/quarterdeck.db") as runtime:

            async def three_items():
                items = await runtime.pending()
                return len(items) == 3 and {item.args["charge_id"]: item for item in items}

            items = await until(three_items)
            assert items["ch_3"].kind == "failed_write"
            for charge, currency, used in [("ch_2", "EUR", 0), ("ch_4", "JPY", 9800)]:
                [over] = items[charge].allowances
                assert (over.name, over.used) == (f"monthly refunds in {currency}", used)
                await runtime.approve(items[charge].id, by="maria", roles=["finance"])
            await until(lambda: len(rows(tmp_path, "SELECT key FROM refunds")) == 4)
            rows(tmp_path, "UPDATE refunds SET status = 'paid' WHERE status = 'pending'")

            async def all_ended():
                return not await runtime.writes(open_for=0)

            await until(all_ended)
            refunds = await runtime.writes(tool="refund")
            changes = await runtime.writes(tool="change_plan")

    assert {w.args["charge_id"]: (w.team, w.outcome, w.changes[-1].by) for w in refunds} == {
        "ch_1": ("billing", "ok", "bank"),
        "ch_2": ("billing", "ok", "reconcile"),
        "ch_3": ("billing", "not_done", "reconcile"),
        "ch_4": ("gateway", "ok", "reconcile"),
    }
    paid = {w.idempotency_key: w.args["amount_minor"] for w in refunds if w.outcome == "ok"}
    assert dict(rows(tmp_path, "SELECT key, amount FROM refunds WHERE status = 'paid'")) == paid
    assert [write.outcome for write in changes] == ["ok", "not_done"]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("billing")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(EXAMPLE)
        names = runpy.run_path(str(EXAMPLE / "desk.py"))
    del sys.modules["script"]
    with names["payments"] as payments:
        yield folder, payments, names["change_plan"]


@pytest.mark.parametrize(
    ("name", "step"),
    [("ada", step) for step in ("reserve_seats", "charge", "switch_plan")]
    + [("ben", step) for step in ("switch_plan", "void_charge", "release_seats")],
)
async def test_a_plan_change_is_whole_or_undone_whichever_reply_is_lost(
    desk, monkeypatch, name, step
):
    folder, payments, change_plan = desk
    rows(folder, "UPDATE accounts SET plan = 'basic'")
    for table in ("charges", "seats"):
        rows(folder, f"DELETE FROM {table}")
    to_lose = [step]

    async def call(tool, send=payments.call, **args):
        answer = await send(tool, **args)
        if tool in to_lose:
            raise RemoteError(f"the reply to {to_lose.pop()} was lost")
        return answer

    monkeypatch.setattr(payments, "call", call)
    runtime = qd.Runtime(model=ScriptedModel({}))
    guard = runtime.guard([change_plan], run_id="t", caller={"email": f"{name}@example.com"})
    await guard.user_said("Move me to the team plan.", id="1")
    outcome = await guard.call("change_plan", {"plan": "team"}, call_id="1")
    if name == "ben":  # a refusal on a later try does not speak for the try before it
        assert outcome.pending.kind == "in_doubt"
        await runtime.resolve(outcome.pending.id, happened=False, by="maria")
        outcome = await guard.call("change_plan", {"plan": "team"}, call_id="1")

    whole = {
        "ada": ("ok", "team", "paid", "reserved"),
        "ben": ("not_done", "basic", "void", "released"),
    }
    [state] = rows(
        folder,
        "SELECT plan, charges.status, seats.status FROM accounts "
        "JOIN charges USING (customer) JOIN seats USING (customer)",
    )
    assert not to_lose and (outcome.status, *state) == whole[name]
