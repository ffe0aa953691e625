"""A store beside the rest of its process: the event loop, other threads, and forks."""

import asyncio
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import quarterdeck as qd
from tests import services
from tests.stores.samples import entry, held, numbers
from tests.till import Till, pay, script

FORKING = """
import asyncio, os, sys
import quarterdeck as qd
from quarterdeck.testing import ScriptedModel

runtime = qd.Runtime(sys.argv[1], model=ScriptedModel({"a": ["Hi."]}))
asyncio.run(runtime.run(qd.Agent("a", "x"), "go", run_id="parent"))
ready, tell = os.pipe()
go, wait = os.pipe()
if child := os.fork():
    os.read(ready, 1)
    asyncio.run(runtime.aclose())  # as the last user of a file would, this tidies up its log
    os.write(wait, b".")
    sys.exit(os.waitpid(child, 0)[1])
asyncio.run(runtime.run(qd.Agent("a", "x"), "go", run_id="child"))
os.write(tell, b".")
os.read(go, 1)
asyncio.run(runtime.run(qd.Agent("a", "x"), "go", run_id="orphan"))
os._exit(0)
"""


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_forked_child_keeps_what_it_stores_after_its_parent_has_closed(kind, tmp_path):
    url = services.store_url(kind, tmp_path)
    await asyncio.to_thread(
        subprocess.check_call, [sys.executable, "-c", FORKING, url], timeout=120
    )
    async with qd.Runtime(url) as runtime:
        found = await runtime.runs(status="completed")
    assert [run.run_id for run in found] == ["orphan", "child", "parent"]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_the_applications_hung_threads_do_not_hold_up_a_store(kind, tmp_path):
    url = services.store_url(kind, tmp_path).replace("127.0.0.1", "localhost")
    loop, hang = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    hung = loop.run_in_executor(None, hang.wait)
    try:
        async with asyncio.timeout(60), qd.Runtime(url, model=script(pay(5), "Done.")) as runtime:
            assert (await runtime.run(Till().agent, "go")).status == "completed"
            assert (await runtime.export_runs(tmp_path / "runs.jsonl")).copied == 1
    finally:
        hang.set()
        await hung


async def test_other_tasks_run_between_the_runs_of_an_export_and_an_import(tmp_path):
    async def turns_during(work):
        task, turns = asyncio.ensure_future(work), 0
        while not task.done():
            turns += 1
            await asyncio.sleep(0)
        assert task.result().copied == 50
        return turns

    runtime, file = qd.Runtime("memory://"), tmp_path / "runs.jsonl"
    for _ in range(50):
        await runtime.submit(Till().agent, "go")
    lengths = set()

    async def watch():
        while True:
            lengths.add(file.stat().st_size if file.exists() else 0)
            await asyncio.sleep(0)

    watcher = asyncio.create_task(watch())
    await runtime.export_runs(file)
    watcher.cancel()
    assert len(lengths - {0, file.stat().st_size}) > 1
    assert await turns_during(qd.Runtime("memory://").import_runs(file)) >= 100


async def test_a_sqlite_stores_log_is_checkpointed_while_the_loop_stands_still(tmp_path):
    async with qd.Runtime(f"sqlite:///{tmp_path}/runs.db") as runtime:
        lease = await held(runtime.store)
        await runtime.store.append(lease, [entry("x" * 5_000_000)], durable=False)
        assert (tmp_path / "runs.db").stat().st_size < 1_000_000
        await runtime.store.append(lease, [], durable=True)
        patience = time.monotonic() + 60
        while (tmp_path / "runs.db-wal").stat().st_size > 5_000_000:
            assert time.monotonic() < patience
            time.sleep(0.01)
        assert (tmp_path / "runs.db").stat().st_size > 5_000_000
        assert len(await numbers(runtime.store)) == 2
