"""What is particular to Postgres: opening, the clock, crashes and lost answers."""

import asyncio
import contextlib
import os
import signal
import time
import traceback
from collections import Counter
from decimal import Decimal

import psycopg
import pytest

import quarterdeck as qd
from quarterdeck.core.results import Status
from quarterdeck.core.store import Closing, Freeze, OutOfTurn
from quarterdeck.errors import LeaseLost, RunBusy, StoreError, UsageError
from quarterdeck.stores.postgres import PostgresStore
from quarterdeck.tools.allowances import Claim
from tests import services
from tests.stores.relay import Relay
from tests.stores.samples import decide, entry, held, intent, item, numbers, paused
from tests.till import Till, pay, script

LEVELS = ["read committed", "repeatable read", "serializable"]


@pytest.fixture
def url():
    return services.postgres_url()


@pytest.fixture(scope="module")
def own_server():
    with services.Postgres(synchronous_commit="off", autovacuum="off") as server:
        yield server


@contextlib.asynccontextmanager
async def opened(url, **options):
    store = PostgresStore(url, **options)
    await store.open()
    try:
        yield store
    finally:
        await store.close()


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def set_level(url, level):
    sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation='{level}'")


async def until_waiting(url, count, task):
    while not task.done() and len(sql(url, "SELECT 1 FROM pg_locks WHERE NOT granted")) < count:
        await asyncio.sleep(0.01)


@contextlib.contextmanager
def crash_afterwards(url):
    """Crash the server after the block, losing every commit that did not wait for the disk."""
    [(pid,)] = sql(url, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
        backends = sql(url, "SELECT pid FROM pg_stat_activity")
    finally:
        os.kill(pid, signal.SIGKILL)
    deadline = time.monotonic() + 60
    for (backend,) in backends:  # one that has not yet been told of the crash would still answer
        with pytest.raises(ProcessLookupError):
            while time.monotonic() < deadline:
                os.kill(backend, 0)
                time.sleep(0.01)


async def test_many_can_migrate_an_empty_database_at_once(url):
    stores = [PostgresStore(url) for _ in range(12)]
    await asyncio.gather(*(store.open() for store in stores))
    await asyncio.gather(*(held(store, f"r{n}") for n, store in enumerate(stores)))
    assert sql(url, "SELECT count(*) FROM quarterdeck.runs") == [(12,)]
    assert sql(url, "SELECT version FROM quarterdeck.schema_version") == [(4,)]


async def test_many_runs_share_a_few_connections_of_pgbouncer(url):
    till = Till(allowances=[qd.Allowance("all", 90)], repeatable=True)
    with services.PgBouncer(url) as pooler:
        async with qd.Runtime(pooler.url, model=script(pay(5), "Done.")) as runtime:
            results = await asyncio.gather(*(runtime.run(till.agent, "go") for _ in range(100)))
    assert Counter(result.status for result in results) == {"completed": 90, "paused": 10}
    assert len(till.paid) == 90


@pytest.mark.parametrize("level", ["read committed", "repeatable read"])
async def test_an_intent_that_waited_for_a_freeze_to_commit_sees_it(url, level):
    set_level(url, level)
    async with opened(url) as store:
        lease = await held(store)
        with psycopg.connect(url) as freezing:
            freezing.execute("""SELECT quarterdeck.add_freezes('[[null, "ops", ""]]')""")
            intending = asyncio.create_task(store.intend(lease, [intent()], []))
            await until_waiting(url, 1, intending)
        assert (await intending).by == "ops"


async def test_an_intent_whose_answer_is_lost_is_reserved_once(url):
    claims = [Claim("b", Decimal(5), Decimal(5))]
    async with Relay(url) as relay, opened(relay.url) as store:
        lease = await held(store)
        relay.lose_at = relay.statements + 1
        assert await store.intend(lease, [intent()], claims) == (2, False)
        assert (await store.used(claims), await numbers(store)) == ([5], [0, 1])


@pytest.mark.parametrize("level", LEVELS)
async def test_whoever_takes_over_a_turn_waits_for_its_intent_and_sees_it(url, level):
    set_level(url, level)
    claims = [Claim("b", Decimal(1), Decimal(5))]
    async with opened(url) as store:
        slow, next_up = await held(store, "slow"), await held(store, "next")
        await store.take_turn(slow, ["t"], 0)
        await store.used(claims)
        with psycopg.connect(url) as stalling:  # the intent stops after its fence, at the allowance
            stalling.execute("SELECT FROM quarterdeck.allowances FOR UPDATE")
            intending = asyncio.create_task(store.intend(slow, [intent(turns=["t"])], claims))
            await until_waiting(url, 1, intending)
            taking = asyncio.create_task(store.take_turn(next_up, ["t"], 60))
            await until_waiting(url, 2, taking)
            assert not taking.done()
        assert await taking is None
        seen = (await store.precedents("next", [], ["t"], [], 0)).writes
        assert len(seen) == (await intending != OutOfTurn())
        assert len(seen) == 1 or level == "serializable"


@pytest.mark.parametrize("level", LEVELS)
async def test_an_intent_that_waited_for_its_turn_to_be_taken_is_out_of_turn(url, level):
    set_level(url, level)
    async with opened(url) as store:
        slow, _ = await held(store, "slow"), await held(store, "next")
        await store.take_turn(slow, ["t"], 0)
        with psycopg.connect(url) as taking:
            taking.execute("SELECT quarterdeck.take_turn('next', 1, '{t}', 60, NULL)")
            intending = asyncio.create_task(store.intend(slow, [intent(turns=["t"])], []))
            await until_waiting(url, 1, intending)
        assert await intending == OutOfTurn()


@pytest.mark.parametrize("level", LEVELS)
async def test_no_two_runs_have_a_turn_at_once_behind_pgbouncer(url, level):
    set_level(url, level)
    inside = []

    async def take_turns(store, n):
        lease, marks = await held(store, f"r{n}"), ["shared", f"m{n % 3}"][:: (-1) ** n]
        for _ in range(4):
            while await store.take_turn(lease, marks, 60):
                await asyncio.sleep(0.005)
            inside.append(n)
            await store.precedents(lease.run_id, [], marks, [], 0)
            assert inside == [n]
            inside.clear()
            await store.end_turn(lease, marks)

    with services.PgBouncer(url) as pooler:
        async with opened(pooler.url) as store:
            await asyncio.gather(*(take_turns(store, n) for n in range(6)))
    assert sql(url, "SELECT * FROM quarterdeck.turns") == []


async def test_an_intent_whose_answer_is_lost_stands_though_its_turn_has_gone(url):
    async with Relay(url) as relay, opened(relay.url) as store:
        lease = await held(store)
        relay.lose_at = relay.statements + 1
        assert await store.take_turn(lease, ["t"], 0) is None
        sql(  # so that the turn has gone by the time that the intent is sent again
            url,
            """CREATE FUNCTION lose() RETURNS trigger LANGUAGE plpgsql AS
                'BEGIN DELETE FROM quarterdeck.turns; RETURN NULL; END';
            CREATE TRIGGER lose AFTER INSERT ON quarterdeck.writes EXECUTE FUNCTION lose()""",
        )
        relay.lose_at = relay.statements + 1
        assert await store.intend(lease, [intent(turns=["t"])], []) == (2, False)
        assert await numbers(store) == [0, 1]


async def test_a_change_of_custody_whose_answer_is_lost_is_reported(url):
    async with Relay(url) as relay, opened(relay.url) as store:
        await paused(store)
        relay.lose_at = relay.statements + 1
        assert await store.change_custody(["r"], "here", "leaving") == ["r"]


async def test_statements_are_prepared_on_a_direct_connection(url):
    async with opened(url, connections=1) as store:
        for n in range(8):
            await held(store, f"r{n}")
        assert await store._db.rows("SELECT name FROM pg_prepared_statements", {})


async def test_a_newer_schema_is_refused(url):
    async with opened(url):
        sql(url, "UPDATE quarterdeck.schema_version SET version = 99")
    with pytest.raises(StoreError, match="schema version 99.*Upgrade"):
        await PostgresStore(url).open()


async def test_a_database_that_cannot_hold_all_text_is_refused(own_server):
    url = own_server.new_database("ENCODING LATIN1 TEMPLATE template0")
    with pytest.raises(StoreError, match="LATIN1.*createdb"):
        await PostgresStore(url).open()


async def test_a_role_that_owns_only_the_schema_can_migrate_it(url):
    sql(url, "CREATE ROLE app LOGIN PASSWORD 'app'; CREATE SCHEMA quarterdeck AUTHORIZATION app")
    async with opened(f"postgresql://app:app@{url.partition('@')[2]}") as store:
        assert await held(store)


@pytest.mark.parametrize(
    ("password", "error"),
    [("hunter2", StoreError), *((f"hun{c}ter2", UsageError) for c in ("@", "/", "%zz", "/?"))],
)
async def test_no_error_shows_the_password(url, password, error):
    with pytest.raises(error, match="authentication failed|Percent-encode") as raised:
        await PostgresStore(f"postgresql://tests:{password}@{url.partition('@')[2]}").open()
    assert "ter2" not in "".join(traceback.format_exception(raised.value))


def test_a_runtime_serves_one_event_loop_after_another(url):
    till = Till(repeatable=True)
    runtime = qd.Runtime(PostgresStore(url, connections=2), model=script(pay(5), "Done."))

    async def several():
        return await asyncio.gather(*(runtime.run(till.agent, "go") for _ in range(4)))

    results = [*asyncio.run(several()), *asyncio.run(several()), runtime.run_sync(till.agent, "go")]
    asyncio.run(runtime.aclose())
    assert ([result.status for result in results], till.paid) == (["completed"] * 9, [5] * 9)


async def test_leases_and_expiry_go_by_the_databases_clock(url, monkeypatch):
    async with opened(url) as store:
        await held(store, "held")
        await paused(store, item("p", expires_at=time.time() + 600))
        later = time.time() + 3600
        monkeypatch.setattr(time, "time", lambda: later)
        with pytest.raises(RunBusy):
            await store.acquire("held", "b", 60)
        await decide(store, "p", entry(9))
        assert await store.due("team", 10) == ["r"]


async def test_an_append_is_one_round_trip(url):
    async with Relay(url) as relay, opened(relay.url) as store:
        lease, before = await held(store), relay.statements
        for n in range(4):
            await store.append(lease, [entry(n), entry(n)], durable=n % 2 == 0)
        assert relay.statements - before == 4


async def test_events_lost_in_a_crash_are_sent_again_before_the_next(own_server):
    async with opened(url := own_server.new_database()) as store:
        lease = await held(store)
        with crash_afterwards(url):
            await store.append(lease, [entry(1)], durable=True)
            await store.append(lease, [entry(2), entry(3)], durable=False)
        assert await numbers(store) == [0, 1]
        assert await store.append(lease, [entry(4)], durable=True) == (5, False)
        assert await numbers(store) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("last", ["create", "acquire", "decide", "release"])
async def test_a_crash_undoes_no_change_of_owner_and_no_decision(own_server, last):
    async with opened(url := own_server.new_database()) as store:
        await paused(store, item("p"))
        old, _ = await store.acquire("r", "a", -1)
        with crash_afterwards(url):
            await {
                "create": lambda: held(store, "new"),
                "acquire": lambda: store.acquire("r", "b", 60),
                "decide": lambda: decide(store, "p", entry(9)),
                "release": lambda: store.release(old, [], Closing(Status.COMPLETED)),
            }[last]()
        if last == "create":
            assert (await store.run("new")).holder == "a"
        elif last == "acquire":
            with pytest.raises(LeaseLost):
                await store.append(old, [entry(2)], durable=True)
        elif last == "decide":
            assert await store.pending() == []
        else:
            assert (await store.run("r")).status == "completed"


async def test_a_database_that_went_back_in_time_is_not_written_to(url):
    async with opened(url) as store:
        lease = await held(store)
        await store.append(lease, [entry(1)], durable=True)
        sql(url, "DELETE FROM quarterdeck.events WHERE seq = 2")
        sql(url, "UPDATE quarterdeck.runs SET seq = 1, written = 0")
        with pytest.raises(StoreError, match="lagging standby"):
            await store.append(lease, [entry(2)], durable=True)
        assert await numbers(store) == [0]


async def test_a_server_that_goes_silent_is_given_up_on_and_tried_again(url):
    async with Relay(url) as relay, opened(relay.url, timeout=1) as store:
        lease = await held(store)
        relay.lose_at, relay.silently = relay.statements + 1, True
        await store.append(lease, [entry(1)], durable=True)
        assert await numbers(store) == [0, 1]
        assert relay.statements > relay.lose_at + 1


async def test_a_cancel_whose_answer_is_lost_is_recorded_once(url):
    async with Relay(url) as relay, opened(relay.url) as store:
        await held(store)
        relay.lose_at = relay.statements + 1
        await store.request_cancel("r", entry(1))
        assert (await numbers(store), await store.cancel_requests("a")) == ([0, 1], ["r"])


@pytest.mark.parametrize("level", ["read committed", "repeatable read"])
async def test_an_unfreeze_that_waits_for_a_release_wakes_that_run(url, level):
    database = sql(url, "SELECT current_database()")[0][0]
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {database} SET default_transaction_isolation = '{level}'")
    store = PostgresStore(url)
    await store.open()
    await store.freeze("refund", "ops", "")
    lease = await held(store)

    async def blocked(count):
        while sql(url, "SELECT count(*) FROM pg_locks WHERE NOT granted") != [(count,)]:
            await asyncio.sleep(0.01)

    # The release has seen the freeze, and is kept from committing until the unfreeze has begun.
    with psycopg.connect(url) as other:
        other.execute("SELECT FROM quarterdeck.runs FOR UPDATE")
        closing = Closing(Status.PAUSED, frozen=["refund"])
        async with asyncio.timeout(60):
            release = asyncio.create_task(store.release(lease, [], closing))
            await blocked(1)
            unfreeze = asyncio.create_task(
                store.unfreeze(Freeze("refund", "ops", "", 0), "ops", "")
            )
            await blocked(2)
    await asyncio.gather(release, unfreeze)
    assert await store.due("team", 10) == ["r"]
    await store.close()
