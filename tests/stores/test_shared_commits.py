"""Concurrent runs share SQLite's commits, and none is the worse for it."""

import asyncio
import contextlib
import os
import signal
import sqlite3
import subprocess
import sys
from collections import Counter
from decimal import Decimal

import pytest

import quarterdeck as qd
from quarterdeck.core.results import Status
from quarterdeck.core.store import Appended, Closing, Freeze, Overdrawn
from quarterdeck.errors import LeaseLost, StoreError
from quarterdeck.stores.sqlite import SQLiteStore
from quarterdeck.tools.allowances import Claim
from tests.stores.samples import entry, held, intent, numbers
from tests.till import Code

RUNS = [f"r{n}" for n in range(7)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
async def store(path):
    store = SQLiteStore(str(path))
    await store.open()
    yield store
    await store.close()


@pytest.fixture
async def leases(store):
    return [await held(store, run_id) for run_id in RUNS]


@pytest.fixture
def other(store, path):
    """Another connection, which sees only what is committed and never waits for a lock."""
    with contextlib.closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as db:
        yield db


def commits(path):
    """A frame of the write-ahead log that ends a commit has the database's size in its header."""
    log = path.with_name(f"{path.name}-wal").read_bytes()
    frame = 24 + int.from_bytes(log[8:12])
    return sum(any(log[at + 4 : at + 8]) for at in range(32, len(log), frame))


def steps_stored(db, run_id):
    query = (
        "SELECT count(*) FROM runs JOIN events ON events.id >> 32 = runs.id"
        " WHERE run_id = ? AND kind = 'step'"
    )
    return db.execute(query, (run_id,)).fetchone()[0]


def counting(on_step, steps=4):
    async def lead(run, name):
        async def step(n):
            on_step(name, n)

        for n in range(steps):
            await run.step(step, n)

    return Code(lead)


async def outcomes(work):
    return await asyncio.gather(*work, return_exceptions=True)


async def test_a_crowd_shares_commits_and_no_step_starts_before_the_last_is_stored(
    store, path, other
):
    def on_step(run_id, n):
        other.execute("BEGIN IMMEDIATE")  # no transaction is open while a run's code runs
        assert steps_stored(other, run_id) == n
        other.rollback()

    runtime, team, before = qd.Runtime(store), counting(on_step), commits(path)
    results = await asyncio.gather(
        *(runtime.run(team, f"r{n}", run_id=f"r{n}") for n in range(300))
    )
    assert {result.status for result in results} == {"completed"}
    assert commits(path) - before < 300  # of 1,800 changes


async def test_a_lone_run_never_waits_for_company(store):
    for run_id in RUNS:
        with pytest.raises(StopIteration) as created:
            held(store, run_id).send(None)
        lease = created.value.value
        assert store.append_now(lease, [entry(1)]) == Appended(2, False)
        await store.release(lease, [], Closing(Status.COMPLETED))


async def test_a_fenced_append_and_a_broken_one_fail_alone(store, leases):
    await store.acquire("r2", "b", 60, evict="a")
    entries = {run_id: [entry(1), entry(2)] for run_id in RUNS}
    entries["r5"][1] = entry()._replace(data=None)  # refused once its first event is in
    found = await outcomes(store.append_now(lease, entries[lease.run_id]) for lease in leases)
    failed = {"r2": LeaseLost, "r5": StoreError}
    for run_id, outcome in zip(RUNS, found, strict=True):
        assert type(outcome) is failed.get(run_id, Appended)
        assert await numbers(store, run_id) == ([0] if run_id in failed else [0, 1, 2])


async def test_a_run_that_is_fenced_in_a_crowd_starts_nothing_more(store, other):
    def on_step(run_id, n):
        ran[run_id] += 1
        if (run_id, n) == ("r3", 1):
            other.execute("UPDATE runs SET token = 2, known_token = 2 WHERE run_id = 'r3'")

    runtime, team, ran = qd.Runtime(store), counting(on_step), Counter()
    found = await outcomes(runtime.run(team, run_id, run_id=run_id) for run_id in RUNS)
    assert isinstance(found.pop(3), LeaseLost) and ran.pop("r3") == 2
    assert {result.status for result in found} == {"completed"} and set(ran.values()) == {4}


async def test_intents_in_one_commit_stop_at_the_allowance_though_it_is_made_again(store, leases):
    await store.acquire("r6", "b", 60, evict="a")
    claims = [Claim("bucket", Decimal(3), Decimal(10))]
    found = await outcomes(store.intend(each, [intent(each.run_id)], claims) for each in leases)
    assert list(map(type, found)) == [Appended] * 3 + [Overdrawn] * 3 + [LeaseLost]
    assert await store.used(claims) == [9]


async def test_a_freeze_stops_the_intents_that_wait_for_their_commit(store, leases):
    waiting = asyncio.gather(*(store.intend(each, [intent(each.run_id)], []) for each in leases))
    await asyncio.sleep(0)
    await store.freeze("refund", "ops", "incident")
    assert {type(outcome) for outcome in await waiting} == {Freeze}
    assert [await numbers(store, run_id) for run_id in RUNS] == [[0]] * len(RUNS)


async def test_a_cancel_request_reaches_only_its_own_run(store, leases):
    await store.request_cancel("r1", entry(1))
    found = await outcomes(store.append_now(lease, [entry(2)]) for lease in leases)
    assert found == [(3, True) if run_id == "r1" else (2, False) for run_id in RUNS]


@pytest.mark.parametrize("turns", range(1, 20))
async def test_a_run_that_is_cancelled_at_any_turn_is_left_whole_and_free(store, turns):
    ran, heard = Counter(), []
    runtime = qd.Runtime(store, observers=[heard.append])
    team = counting(lambda *step: ran.update([step]))
    tasks = [asyncio.create_task(runtime.run(team, run_id, run_id=run_id)) for run_id in RUNS]
    for _ in range(turns):
        await asyncio.sleep(0)
    tasks[3].cancel()
    found = await outcomes(tasks)
    assert {result.status for result in found[:3] + found[4:]} == {"completed"}
    assert [run.holder for run in await runtime.runs() if run.holder] == []

    assert (await runtime.run(team, "r3", run_id="r3")).status == "completed"
    assert ran == Counter((run_id, n) for run_id in RUNS for n in range(4))
    stored = [event for event in await runtime.events("r3") if event.kind == "step"]
    assert len(stored) == 4
    assert [event for event in heard if (event.run_id, event.kind) == ("r3", "step")] == stored


async def test_parallel_branches_of_many_runs_store_each_step_once(store):
    async def lead(run, _):
        async def branch(n):
            return [await run.step(asyncio.sleep, 0, n + more) for more in (0, 10)]

        return await run.gather(*map(branch, range(3)))

    runtime, team = qd.Runtime(store), Code(lead)
    for result in await asyncio.gather(*(runtime.run(team, "go") for _ in RUNS)):
        steps = [e.data["result"] for e in await runtime.events(result.run_id) if e.kind == "step"]
        assert (result.output, sorted(steps)) == (
            [[0, 10], [1, 11], [2, 12]],
            [0, 1, 2, 10, 11, 12],
        )


async def test_changes_wait_for_another_process_and_one_is_withdrawn_meanwhile(store, other):
    leases = await asyncio.gather(*(held(store, f"r{n}") for n in range(300)))
    other.execute("BEGIN IMMEDIATE")
    waiting = [store.append_now(lease, [entry(1)]) for lease in leases]
    await asyncio.sleep(0.02)
    assert not any(each.done() for each in waiting)
    waiting.pop(0).cancel()
    other.rollback()
    assert set(await outcomes(waiting)) == {(2, False)}
    assert await numbers(store, "r0") == [0]


async def test_a_lock_that_is_never_freed_fails_all_who_wait(store, leases, other, monkeypatch):
    monkeypatch.setattr("quarterdeck.stores.sqlite.file._LOCK_PATIENCE", 0.01)
    other.execute("BEGIN IMMEDIATE")
    for error in await outcomes(store.append_now(lease, [entry(1)]) for lease in leases):
        assert isinstance(error, StoreError) and "End or wake that process" in str(error)


async def test_closing_commits_what_waits(store, leases, other):
    waiting = [store.append_now(lease, [entry(1)]) for lease in leases]
    await store.close()
    assert {steps_stored(other, run_id) for run_id in RUNS} == {2}
    assert set(await outcomes(waiting)) == {(2, False)}


async def test_loops_on_several_threads_share_a_store(store):
    async def crowd(name):
        lease = await held(store, name)
        for n in range(1, 30):
            await store.append(lease, [entry(n)], durable=False)

    async def crowds(thread):
        await asyncio.gather(*(crowd(thread + run_id) for run_id in RUNS))

    await asyncio.gather(*(asyncio.to_thread(asyncio.run, crowds(thread)) for thread in "ab"))
    for run_id in (thread + run_id for thread in "ab" for run_id in RUNS):
        assert await numbers(store, run_id) == list(range(30))


FORKING = """
import asyncio, os, sys, threading
from quarterdeck.stores.sqlite import SQLiteStore
from tests.stores.samples import entry, held

async def child(store):
    await asyncio.gather(held(store, "child-1"), held(store, "child-2"))
    await store.close()

async def main():
    store = SQLiteStore(sys.argv[1])
    await store.open()
    leases = [await held(store, run_id) for run_id in "ab"]
    waiting = [store.append_now(lease, [entry(1)]) for lease in leases]
    if not os.fork():
        asyncio.run(child(store))
        os._exit(0)
    assert os.wait()[1] == 0
    await asyncio.gather(*waiting)

asyncio.run(main())
"""


async def test_changes_that_wait_at_a_fork_are_made_once(store, path, pytestconfig):
    command = [sys.executable, "-c", FORKING, path]
    await asyncio.to_thread(subprocess.check_call, command, cwd=pytestconfig.rootpath)
    found = [await numbers(store, run_id) for run_id in ("a", "b", "child-1", "child-2")]
    assert found == [[0, 1], [0, 1], [0], [0]]


COUNTING = """
import asyncio, itertools, os, sys
import quarterdeck as qd
from tests.till import Code

async def lead(run, name):
    async def step():
        pass

    for n in itertools.count(1):
        await run.step(step)
        os.write(1, f"{name} {n}\\n".encode())

async def main():
    runtime, team = qd.Runtime(f"sqlite:///{sys.argv[1]}"), Code(lead)
    await asyncio.gather(*(runtime.run(team, f"r{n}", run_id=f"r{n}") for n in range(40)))

asyncio.run(main())
"""


async def test_a_killed_crowd_has_lost_no_step_that_it_went_on_from(
    store, path, other, pytestconfig
):
    command = [sys.executable, "-c", COUNTING, path]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE) as crowd:
        try:
            lines = [crowd.stdout.readline() for _ in range(500)]
            await held(store, "beside")  # the crowd does not lock this process out
        finally:
            os.kill(crowd.pid, signal.SIGKILL)
        reached = dict(line.decode().split() for line in (*lines, *crowd.stdout))
    assert len(reached) == 40
    for run_id, steps in reached.items():
        assert steps_stored(other, run_id) - int(steps) in (0, 1)
