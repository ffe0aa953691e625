"""Pruning and erasing."""

import asyncio
from datetime import timedelta

import pytest

import quarterdeck as qd
from quarterdeck.core.results import Status
from quarterdeck.core.store import RunQuery
from quarterdeck.errors import Conflict, NotFound, UsageError
from quarterdeck.stores.archive import every_run
from quarterdeck.testing import ScriptedModel
from tests.stores.samples import decide, ended, entry, held, item, numbers
from tests.till import Till, pay, raising, script

ADA, BEN = {"email": "ada@example.com", "shop": 1}, {"email": "ben@example.com"}


async def ids(runtime):
    return {run.run_id for run in await runtime.runs()}


async def test_prune_removes_only_finished_runs_that_are_old_enough(store):
    runtime = qd.Runtime(store)
    for status in set(Status) - {Status.RUNNING}:
        await ended(store, status.value, status)
    await held(store, "running", seconds=-1)
    await ended(store, "in doubt", Status.CANCELLED, [item("p", "in doubt")])
    await ended(store, "followed up")
    await store.acquire("followed up", "b", 60)
    await ended(store, "elsewhere", team="other")

    assert await runtime.prune(timedelta(hours=1), stopped=True) == 0
    assert await runtime.prune(0, dry_run=True) == 3
    assert await runtime.prune(0, team="other") == 1
    assert await runtime.prune(0) == 2
    assert await runtime.prune(0, stopped=True) == 3
    assert await ids(runtime) == {"paused", "queued", "running", "in doubt", "followed up"}
    assert await numbers(store, "paused") == [0, 1]
    await decide(store, "p", entry(2))
    assert await runtime.prune(0) == 1
    with pytest.raises(NotFound):
        await store.item("p")


async def test_a_pruned_id_never_runs_afresh_and_a_paused_run_still_resumes(store):
    till = Till()
    runtime = qd.Runtime(store, model=script(lambda r: pay(r.messages[0].text), "Done."))
    [waiting] = (await runtime.run(till.agent, "500", run_id="paused")).pending
    await runtime.run(till.agent, "5", run_id="dôné")
    assert await runtime.prune(0) == 1
    for start in (runtime.run, runtime.submit):
        with pytest.raises(Conflict, match="pruned or erased"):
            await start(till.agent, "5", run_id="dôné")
    assert len(await store.tombstones("", 10)) == 1
    await runtime.run(till.agent, "6", run_id="next")  # inherits none of the pruned events
    await runtime.approve(waiting.id, by="ops")
    assert (await runtime.resume(till.agent, "paused")).status == "completed"
    assert (till.paid, await ids(runtime)) == ([5, 6, 500], {"paused", "next"})


async def test_a_walk_over_all_runs_misses_none_when_its_place_is_pruned(store):
    """As when an export and a prune overlap. A page is 500 runs."""
    await ended(store, "oldest", Status.PAUSED)
    for n in range(500):
        await ended(store, f"r{n}", Status.COMPLETED if n < 2 else Status.FAILED)
    seen = []
    async for run in every_run(store, RunQuery()):
        seen.append(run.run_id)
        if run.run_id == "r0":
            assert await qd.Runtime(store).prune(0) == 2
    assert seen == [*(f"r{n}" for n in reversed(range(500))), "oldest"]


async def test_erase_removes_one_callers_runs_whatever_their_state(store):
    thinking = asyncio.Event()

    async def reply(request):
        if request.run_id == "running":
            thinking.set()
            await asyncio.sleep(100)
        return pay(request.messages[0].text)

    till, runtime = Till(), qd.Runtime(store, model=script(reply, "Done."))
    await runtime.run(till.agent, "5", caller=ADA, run_id="done")
    await runtime.run(till.agent, "500", caller=ADA, run_id="paused")
    await runtime.submit(till.agent, "5", caller=ADA, run_id="queued")
    await runtime.run(till.agent, "5", caller=BEN, run_id="ben")
    await runtime.run(till.agent, "5", run_id="no one")
    failing = Till(raising(OSError()), repeatable=True)
    doubt = await runtime.run(failing.agent, "5", caller=ADA, run_id="doubt")
    running = asyncio.create_task(runtime.run(till.agent, "5", caller=ADA, run_id="running"))
    await thinking.wait()

    erased = await runtime.erase({"shop": 1, "email": "ada@example.com"})
    assert (erased.removed, erased.kept, (await running).status) == (4, ("doubt",), "cancelled")
    await runtime.resolve(doubt.pending[0].id, happened=False, by="ops")
    assert (await runtime.erase(ADA)).removed == 1
    assert (await ids(runtime), await runtime.pending()) == ({"ben", "no one"}, [])
    await runtime.aclose()


async def test_erased_text_is_gone_from_a_sqlite_stores_files(tmp_path):
    def on_disk():
        return b"".join(path.read_bytes() for path in tmp_path.glob("runs.db*"))

    agent, model = qd.Agent("a", "Answer."), ScriptedModel({"a": ["Hello."]})
    async with qd.Runtime(f"sqlite:///{tmp_path}/runs.db", model=model) as runtime:
        for n in range(40):
            await runtime.run(agent, "14 Elm Row " * n, caller=ADA, run_id=f"ada-{n}")
            await runtime.run(agent, "Hello", caller=BEN)
        assert b"Elm Row" in on_disk()
        await runtime.erase(ADA)
        assert not any(text in on_disk() for text in (b"Elm Row", b"ada@", b"ada-"))


@pytest.mark.parametrize("age", [-1, float("nan"), "30d", None, True, timedelta(days=-1)])
async def test_a_bad_age_is_refused(age):
    with pytest.raises(UsageError, match="older_than"):
        await qd.Runtime().prune(age)


async def test_erasing_needs_a_caller():
    with pytest.raises(UsageError, match="Give the caller"):
        await qd.Runtime().erase(None)


@pytest.mark.parametrize(
    "near",
    [
        ADA | {"name": "Ada"},
        {"email": ADA["email"]},
        ADA | {"email": " Ada@Example.com"},
        ADA | {"shop": "1"},
        ADA["email"],
    ],
    ids=["more fields", "fewer fields", "another case", "a number as text", "a bare value"],
)
async def test_erasing_fails_while_a_near_match_is_left_in_a_run_or_the_ledger(store, near):
    till, runtime = Till(repeatable=True), qd.Runtime(store, model=script(pay(5), "Done."))
    for run_id, caller in {"ada": ADA, "near": near, "ben": BEN | {"shop": 1}}.items():
        await runtime.run(till.agent, "5", caller=caller, run_id=run_id)
    with pytest.raises(qd.errors.Conflict, match="Erased 1 run, but left 1 run"):
        await runtime.erase(ADA)
    assert await ids(runtime) == {"near", "ben"}
    await runtime.prune(0)
    with pytest.raises(qd.errors.Conflict, match="Erased 0 runs, but left 1 run"):
        await runtime.erase(ADA)
    assert (await runtime.erase(ADA, leave_near=True)).near == 1
    assert (await runtime.erase(near)).writes == 1
    assert (await runtime.erase(ADA)).near == 0
