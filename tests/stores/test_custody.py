"""However a run is exported and imported, only one store works on it."""

import asyncio
import itertools
import json

import pytest

import quarterdeck as qd
from quarterdeck.errors import Conflict, LeaseLost, NotFound, UsageError
from quarterdeck.stores import custody
from tests.stores.samples import entry, held, paying
from tests.till import Till


@pytest.fixture
def till():
    return Till(repeatable=True, asked_for=False)


@pytest.fixture
def export(tmp_path):
    numbers = itertools.count()

    async def export(runtime, **options):
        file = tmp_path / f"{next(numbers)}.jsonl"
        await runtime.export_runs(file, **options)
        return file

    return export


async def approved(runtime, till, run_id="r", **options):
    [item] = (await runtime.run(till.agent, "500", run_id=run_id, **options)).pending
    await runtime.approve(item.id, by="ops")


async def resume_due(till, *runtimes):
    for runtime in runtimes:
        for run_id in await runtime.due(till.agent):
            await runtime.resume(till.agent, run_id)


async def fill(runtime, till):
    """A run of each kind. Gives the item that waits."""
    await approved(runtime, till, "due")
    await runtime.run(till.agent, "5", run_id="completed", caller="ada")
    await runtime.guard([till.refund], run_id="guard").user_said("Refund 7.")
    return (await runtime.run(till.agent, "600", run_id="waiting", caller="ada")).pending[0]


async def check_all_is_refused(runtime, till, item, why):
    guard = runtime.guard([till.refund], run_id="guard")
    assert await runtime.due(till.agent) == []
    for attempt in (
        lambda: runtime.resume(till.agent, "due"),
        lambda: runtime.run(till.agent, "500", run_id="due"),
        lambda: runtime.follow_up(till.agent, "completed", "More."),
        lambda: guard.call("refund", {"order": "A", "amount": 7}, call_id="1"),
        lambda: runtime.approve(item.id, by="ops"),
        lambda: runtime.reject(item.id, by="ops"),
        lambda: runtime.withdraw(item.id, by="ops"),
        lambda: runtime.cancel("waiting"),
    ):
        with pytest.raises(Conflict, match=why):
            await attempt()
    assert (await runtime.result("completed")).status == "completed"
    assert till.paid == [5]


async def test_a_copy_is_held_until_a_later_import_takes_it_over(store, till, export):
    old, new = paying(), paying(store)
    item = await fill(old, till)
    file = await export(old)
    assert (await new.import_runs(file)).held == 4
    await check_all_is_refused(new, till, item, "is held.*--take-over")
    assert "held" in (await new.import_runs(file)).skipped["due"]

    done = await new.import_runs(file, take_over=True)
    assert (done.copied, done.held, await new.runs()) == (4, 0, await old.runs())
    await new.approve(item.id, by="ops")
    await resume_due(till, new)
    assert sorted(till.paid) == [5, 500, 600]


async def test_moved_runs_go_on_only_in_their_new_store(store, till, export):
    old, new = paying(store), paying()
    item = await fill(old, till)
    file = await export(old, move=True)
    assert (await old.import_runs(file)).skipped["due"] == "it was moved out of this store"
    await check_all_is_refused(old, till, item, "was moved")
    assert await old.pending() == await old.store.open_items(till.agent.name) == []

    assert (await new.import_runs(file)).held == 0
    await new.approve(item.id, by="ops")
    await resume_due(till, old, new)
    assert sorted(till.paid) == [5, 500, 600]


@pytest.mark.parametrize("how", ["move", "take over", "take over by the older file"])
async def test_a_held_copy_catches_up_with_what_its_source_did(store, till, export, how):
    old, new = paying(), paying(store)
    await approved(old, till)
    first = await export(old)
    await new.import_runs(first)
    await resume_due(till, old)
    await new.import_runs(await export(old, move=how == "move"), take_over=how == "take over")
    await new.import_runs(first, take_over=how == "take over by the older file")
    await resume_due(till, new)
    assert till.paid == [500]
    assert (await new.events("r"), await new.writes()) == (
        await old.events("r"),
        await old.writes(),
    )
    assert [(run.status, run.custody) for run in await new.runs()] == [("completed", "here")]


async def test_only_the_store_that_has_a_run_can_move_it(store, till, export):
    source, holder, third = paying(store), paying(), paying()
    await approved(source, till)
    await holder.import_runs(await export(source))
    assert (await third.import_runs(await export(holder, move=True))).held == 1
    await holder.import_runs(await export(source, move=True))
    await third.import_runs(await export(source, move=True))
    assert [len(await each.due(till.agent)) for each in (source, holder, third)] == [0, 1, 0]


async def test_a_run_can_move_back(store, till, export):
    home, away = paying(store), paying()
    [item] = (await home.run(till.agent, "500")).pending
    there = await export(home, move=True)
    await away.import_runs(there)
    await away.approve(item.id, by="ops")
    await home.import_runs(await export(away, move=True))
    await away.import_runs(there)
    assert await home.pending() == []
    await resume_due(till, away, home)
    assert till.paid == [500]


async def test_a_move_leaves_a_live_run_and_fences_out_a_stalled_holder(store, tmp_path):
    live, stalled = await held(store, "live"), await held(store, "stalled", seconds=-1)
    done = await qd.Runtime(store).export_runs(tmp_path / "file", move=True)
    assert (done.copied, list(done.skipped)) == (1, ["live"])
    await store.append(live, [entry(1)], durable=False)
    with pytest.raises(LeaseLost):
        await store.append(stalled, [entry(1)], durable=False)
    assert await store.due("team", 10) == []


async def test_a_move_that_fails_retires_nothing(store, till, tmp_path):
    runtime, taken = paying(store), tmp_path / "taken"
    await approved(runtime, till)
    taken.touch()
    with pytest.raises(UsageError, match="File exists"):
        await runtime.export_runs(taken, move=True)
    with pytest.raises(NotFound):
        await runtime.export_runs(tmp_path / "file", ["r", "missing"], move=True)
    assert (await runtime.due(till.agent), (tmp_path / "file").exists()) == (["r"], False)


async def test_a_move_that_was_killed_is_finished_by_the_next(store, till, export):
    old, new = paying(store), paying()
    await approved(old, till)
    await custody.Move(store).begin(["r"])  # all that a process did before it was killed
    with pytest.raises(Conflict, match="--move` again"):
        await old.resume(till.agent, "r")
    await new.import_runs(await export(old, move=True))
    await resume_due(till, old, new)
    assert till.paid == [500]


async def test_of_two_moves_at_once_one_file_hands_the_run_over(store, till, export):
    runtime = paying(store)
    await approved(runtime, till)
    exports = (export(runtime, move=True) for _ in range(2))
    files = await asyncio.gather(*exports, return_exceptions=True)
    whole = [file for file in files if not isinstance(file, Conflict)]
    assert sum(json.loads(file.read_text().splitlines()[1])["moved"] for file in whole) == 1
    assert await runtime.due(till.agent) == []


@pytest.mark.parametrize("kind", ["held", "moved"])
async def test_erasing_reaches_the_runs_that_are_another_stores(store, till, export, kind):
    runtime = paying(store)
    source = runtime if kind == "moved" else paying()
    await fill(source, till)
    await runtime.import_runs(await export(source, move=kind == "moved"))
    erased = await runtime.erase("ada")
    assert (erased.removed, erased.kept, erased.writes) == (2, (), 1)
    assert sorted(run.run_id for run in await runtime.runs()) == ["due", "guard"]
