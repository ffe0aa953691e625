import sqlite3
import time
from contextlib import closing
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest
from pydantic import BaseModel, Field

import quarterdeck as qd
from benchmarks.soaks import desk
from quarterdeck.errors import NotFound, StoreError, TeamChanged, UsageError
from quarterdeck.testing import ScriptedModel, backtest, call, fork
from tests import services
from tests.till import Till, pay, raising, script, told

FIXTURES = Path(__file__).parents[1] / "stores" / "fixtures"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    return services.store_url(request.param, tmp_path)


def contents(url):
    """A SQLite store's folder, byte for byte, or every row of a Postgres store."""
    if url.startswith("sqlite"):
        files = Path(url.removeprefix("sqlite:///")).parent.iterdir()
        return {file.name: file.read_bytes() for file in files if not file.name.endswith("-shm")}
    with psycopg.connect(url) as db:
        names = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'quarterdeck'")
        query = "SELECT t::text, xmin::text FROM quarterdeck.{} t ORDER BY 1".format
        return {name: db.execute(query(name)).fetchall() for (name,) in names.fetchall()}


def as_asked(request):
    """Pays what the latest message says, as in "A 60"."""
    if request.messages[-1].role == "tool":
        return "Done."
    order, amount = request.messages[-1].text.split()[-2:]
    return pay(amount, order)


def paying(store="memory://", **options):
    return qd.Runtime(store, model=ScriptedModel({"action": as_asked}), **options)


def amounts(result):
    return [write.args["amount"] for write in result.writes]


def days_pass(monkeypatch):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3 * 86400)


async def seq_of(runtime, run_id, kind):
    return [event.seq for event in await runtime.events(run_id) if event.kind == kind][-1]


class Shop(Till):
    """A till with an order to read, which shows what has been paid."""

    def __init__(self, **options):
        super().__init__(**options)
        self.looked = []

        @qd.read_tool
        def find(order: str, at: datetime = Field(default_factory=datetime.now)) -> str:  # noqa: B008
            self.looked.append(order)
            return f"{order} has had {sum(self.paid)} back"

        self.agent = qd.Agent("action", "Pay.", tools=[find, self.refund])


FIND = call("find", order="A")


async def test_a_fork_at_any_event_ends_as_the_run_did_and_changes_nothing(url):
    shop, heard = Shop(subject=["order"]), []
    model = script(FIND, pay(60), FIND, "Paid.", pay(10, "B"), "Paid again.")
    async with qd.Runtime(url, model=model) as runtime:
        await runtime.run(shop.agent, "Refund A.", run_id="r", caller="ada")
        await runtime.follow_up(shop.agent, "r", "And B.")
        count = len(await runtime.events("r"))
    before = contents(url)
    runtime = qd.Runtime(url, model=model, observers=[heard.append])
    for at in range(1, count + 1):
        result = await fork(shop.agent, runtime, "r", at=at)
        assert (result.status, result.output) == ("completed", "Paid again."), at
        assert result.writes == result.original.writes and amounts(result) == [60, 10]
        assert not result.unrecorded and not result.usage.estimated
    assert (shop.paid, shop.looked, heard) == ([60, 10], ["A", "A"], [])
    assert contents(url) == before


async def test_a_store_that_is_in_use_is_left_as_it_is(url):
    till = Till()
    async with paying(url) as runtime:
        await runtime.run(till.agent, "A 60", run_id="r")
        before = contents(url)
        assert amounts(await fork(till.agent, runtime, "r")) == [60]
        assert contents(url) == before
        assert amounts(await runtime.run(till.agent, "B 5")) == [5]


async def test_what_came_before_the_event_is_replayed_and_the_rest_is_todays():
    async with qd.Runtime(model=script(pay(90), "Paid.")) as runtime:
        await runtime.run(Till().agent, "Refund A.", run_id="r")
        proposed = await seq_of(runtime, "r", "tool_request")
        strict = Till(policy=lambda ctx, amount: qd.ask(f"over {ctx.deps}"))
        result = await fork(strict.agent, runtime, "r", at=proposed, deps=50)
        assert [(item.args["amount"], item.reason) for item in result.pending] == [(90, "over 50")]
        assert not await runtime.pending()

        wiser = qd.Runtime(runtime.store, model=script(pay(9), "Paid."))
        assert amounts(await fork(Till().agent, wiser, "r", at=proposed)) == [90]
        assert amounts(await fork(Till().agent, wiser, "r", at=proposed - 1)) == [9]


async def test_a_read_gets_what_the_run_got_and_any_other_fails_unless_it_may_be_live():
    shop = Shop()
    async with qd.Runtime(model=script(FIND, pay(60), FIND, "Paid.")) as runtime:
        await runtime.run(shop.agent, "Refund A.", run_id="r")
        model = script(FIND, FIND, pay(20), FIND, call("find", order="B"), "Paid.")
        today = qd.Runtime(runtime.store, model=model)
        [missed] = (await fork(shop.agent, today, "r")).unrecorded
        *known, failed = told(model)
        assert known == ["A has had 0 back"] * 2 + ["Done.", "A has had 60 back"]
        assert "no recorded result" in failed and missed.startswith('find({"order":"B"')
        assert shop.looked == ["A", "A"]

        await fork(shop.agent, today, "r", live_reads=True)
        assert told(model)[-1] == "B has had 60 back"
        assert (shop.looked, shop.paid) == (["A", "A", "B"], [60])


class Receipt(BaseModel):
    number: str
    amount: Decimal


async def test_code_gets_a_result_of_the_declared_type_for_a_write_that_the_run_never_made():
    @qd.write_tool(policy=qd.allow)
    def refund(amount: Decimal) -> Receipt:
        return Receipt(number="real", amount=amount)

    class Payer:
        name, agents, tools = "payer", (), (refund,)

        async def lead(self, run, input):
            return (await run.call(refund, amount=run.context.deps)).amount

    async with qd.Runtime("memory://", deps=70) as runtime:
        await runtime.run(Payer(), "Pay.", run_id="r")
        result = await fork(Payer(), runtime, "r", deps=7)
        assert result.output == 7 and result.writes[0].result["number"] != "real"


async def test_the_ledger_has_other_runs_writes_from_before_the_event_only(url, monkeypatch):
    till = Till()
    async with paying(url) as runtime:
        await runtime.run(till.agent, "A 60", run_id="first", caller="ada")
        [item] = (await runtime.run(till.agent, "A 30", run_id="second", caller="ada")).pending
        await runtime.approve(item.id, by="maria")
        await runtime.resume(till.agent, "second")
        days_pass(monkeypatch)
        assert amounts(await fork(till.agent, runtime, "first")) == [60]
        [asked] = (await fork(till.agent, runtime, "second")).pending
        assert [each.run_id for each in asked.earlier] == ["first"]
        approved = await seq_of(runtime, "second", "resumed")
        assert amounts(await fork(till.agent, runtime, "second", at=approved)) == [30]


@pytest.mark.parametrize("pruned", [False, True])
async def test_a_write_counts_as_it_stood_then_whatever_was_learned_later(url, pruned, monkeypatch):
    daily = qd.Allowance("daily", 100, per=timedelta(days=1), amount="amount")
    till = Till(allowances=[daily])
    async with paying(url) as runtime:
        await runtime.run(till.agent, "A 80", run_id="other", caller="bo")
        await runtime.submit(till.agent, "B 30", run_id="while it stood")
        await runtime.settle(till.keys[0], happened=False, by="bank")
        await runtime.submit(till.agent, "B 30", run_id="while it had failed")
        await runtime.settle(till.keys[0], happened=True, by="bank")
        await runtime.submit(till.agent, "B 30", run_id="once it stood again")
        await runtime.settle(till.keys[0], happened=False, by="bank")
        if pruned:
            await runtime.resolve((await runtime.pending())[0].id, by="maria")
            assert await runtime.prune(0) == 1
        days_pass(monkeypatch)
        for run_id in ("while it stood", "once it stood again"):
            [item] = (await fork(till.agent, runtime, run_id)).pending
            assert [each.used for each in item.allowances] == [80]
        assert amounts(await fork(till.agent, runtime, "while it had failed")) == [30]


async def test_a_doubt_that_was_settled_later_is_still_one(url):
    till = Till(after=raising(OSError("no answer")))
    async with paying(url) as runtime:
        [doubt] = (await runtime.run(till.agent, "A 80", caller="ada")).pending
        await runtime.submit(till.agent, "A 30", run_id="r", caller="ada")
        await runtime.resolve(doubt.id, happened=False, by="maria")
        [item] = (await fork(till.agent, runtime, "r")).pending
        assert [each.outcome for each in item.earlier] == ["in_doubt"]


async def test_freezes_and_rejections_hold_only_if_they_held_then(url, monkeypatch):
    till = Till()
    async with paying(url) as runtime:

        def submit(run_id):
            return runtime.submit(till.agent, "A 30", run_id=run_id, caller="ada")

        await submit("before")
        await runtime.freeze("refund", by="ops")
        await submit("frozen")
        await runtime.unfreeze("refund", by="ops")
        large = await runtime.run(till.agent, "A 500", caller="ada")
        await submit("thawed")
        await runtime.reject(large.pending[0].id, by="maria")
        await runtime.resume(till.agent, large.run_id)
        await submit("rejected")
        await runtime.freeze(by="ops")
        days_pass(monkeypatch)
        for run_id in ("before", "thawed"):
            assert amounts(await fork(till.agent, runtime, run_id)) == [30]
        assert "frozen by ops" in (await fork(till.agent, runtime, "frozen")).reason
        assert "was rejected" in (await fork(till.agent, runtime, "rejected")).reason


async def test_an_approval_that_has_expired_since_still_stands(monkeypatch):
    till = Till(approval_ttl=3600)
    async with paying() as runtime:
        [item] = (await runtime.run(till.agent, "A 500", run_id="r")).pending
        await runtime.approve(item.id, by="maria")
        await runtime.resume(till.agent, "r")
        days_pass(monkeypatch)
        result = await fork(till.agent, runtime, "r", at=await seq_of(runtime, "r", "resumed"))
        assert [write.approved_by for write in result.writes] == ["maria"]


async def test_the_provider_is_not_asked_about_a_write_that_a_crash_left_in_doubt():
    asked = []
    async with paying() as runtime:
        await runtime.run(Till(after=raising(OSError("no answer"))).agent, "A 80", run_id="r")
        till = Till(reconcile=lambda: asked.append(1) or "paid")
        result = await fork(till.agent, runtime, "r", at=await seq_of(runtime, "r", "pending"))
        assert ([item.kind for item in result.pending], asked, till.paid) == (["in_doubt"], [], [])


async def test_a_runtime_that_the_teams_code_starts_is_refused():
    till = Till()

    class Outer:
        name, agents = "outer", ()

        async def lead(self, run, input):
            return (await paying().run(till.agent, input)).output

    async with paying() as runtime:
        await runtime.submit(Outer(), "A 5", run_id="r")
        assert "a runtime of its own" in (await fork(Outer(), runtime, "r")).reason
    assert not till.paid


async def test_a_run_that_cannot_be_forked_says_why_and_nothing_runs():
    shop, model = Shop(), script(FIND, pay(60), "Paid.")
    async with qd.Runtime(model=model) as runtime:
        for run_id in ("r", "erased"):
            await runtime.run(shop.agent, "Refund A.", run_id=run_id, caller=run_id)
        await runtime.erase("erased")
        await runtime.guard([shop.refund], run_id="guarded").call("refund", {})
        model.requests.clear()
        for team, run_id, at, kind, why in [
            (shop.agent, "erased", None, NotFound, "was erased or pruned"),
            (shop.agent, "unknown", None, NotFound, "has no run 'unknown'"),
            (shop.agent, "guarded", None, UsageError, "is a guard's"),
            (shop.agent, "r", 0, UsageError, "has no event 0"),
            (shop.agent, "r", 99, UsageError, r"has no event 99: its events are 1 to \d+"),
            (shop.agent, "r", "3", UsageError, "must be the number of an event"),
            (qd.Agent("other", "Pay."), "r", None, TeamChanged, "belongs to the team 'action'"),
            (Till().agent, "r", 6, TeamChanged, r"'find' is gone.*cannot be forked at event 6"),
        ]:
            with pytest.raises(kind, match=why):
                await fork(team, runtime, run_id, at=at)
        assert not model.requests
        assert amounts(await fork(Till().agent, runtime, "r")) == [60]  # it replays nothing


async def test_a_sqlite_store_of_the_first_release_is_forked_and_backtested_as_it_is(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as db:
        db.executescript((FIXTURES / "before-the-ledger" / "sqlite.sql").read_text("utf-8"))
    url = f"sqlite:///{tmp_path}/old.db"
    before = contents(url)
    result = await fork(Till().agent, qd.Runtime(url, model=script(pay(3), "Paid.")), "approved")
    assert amounts(result.original) == [300]
    assert [*amounts(result), *(item.args["amount"] for item in result.pending)] == [3]
    assert backtest(Till().agent, store=url).calls
    assert contents(url) == before


async def test_every_topology_of_an_earlier_release_is_forked_where_it_paused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as db:
        db.executescript((FIXTURES / "format-1" / "sqlite.sql").read_text("utf-8"))
    ledger = desk.Ledger(tmp_path / "ledger.jsonl")
    runtime = qd.Runtime(f"sqlite:///{tmp_path}/old.db", model=desk.scripted(), deps=ledger)
    before = contents(f"sqlite:///{tmp_path}/old.db")
    for name, team in desk.TEAMS.items():
        for at in (None, 8):
            result = await fork(team, runtime, name, at=at)
            assert result.status == result.original.status == "paused", result.reason
    assert contents(f"sqlite:///{tmp_path}/old.db") == before


async def test_a_postgres_store_of_an_earlier_release_is_refused_and_not_upgraded():
    url = services.postgres_url()
    with psycopg.connect(url, autocommit=True) as db:
        db.execute((FIXTURES / "before-the-ledger" / "postgres.sql").read_text("utf-8"))
    before = contents(url)
    with pytest.raises(StoreError, match="reading it would upgrade it"):
        await fork(Till().agent, paying(url), "approved")
    assert contents(url) == before
