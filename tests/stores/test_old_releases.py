"""Stores, exports and live processes of the earlier releases, which come from git's history."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from quarterdeck.errors import Conflict
from quarterdeck.tools.subjects import marks_of
from tests import services
from tests.stores import old_desk
from tests.stores.old_desk import CALLER, Desk
from tests.stores.spending import check_totals

FIRST, SECOND = "2135467", "27ac576"
PAUSED = {
    FIRST: ["approval", "doubt"],
    SECOND: ["approval", "aside", "confirmation", "doubt", "frozen", "guard", "two"],
}

every_release = pytest.mark.parametrize("release", PAUSED)
on_disk = pytest.mark.parametrize("kind", ["sqlite", "postgres"])


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    trees = tmp_path_factory.mktemp("releases")
    for release in PAUSED:
        command = ["git", "archive", f"--prefix={release}/", release, "src"]
        archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
        if archive.returncode:
            lacking = pytest.fail if os.environ.get("CI") else pytest.skip
            lacking(f"This checkout's history lacks {release}.")
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=trees, check=True)

    def start(release, *args):
        return subprocess.Popen(
            [sys.executable, old_desk.__file__, *args],
            env={**os.environ, "PYTHONPATH": str(trees / release / "src")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    return start


def finish(process):
    printed, _ = process.communicate("\n", timeout=120)
    assert process.returncode == 0
    return printed


async def outcomes(runtime):
    return {write.run_id: write.outcome for write in await runtime.writes()}


async def past_repeats(runtime, run_id, go_on):
    """The desk's tools have no ids, so all that its one caller is paid has one subject."""
    status = (await go_on()).status
    for item in await runtime.pending(run_id):
        assert item.kind == "approval" and item.earlier
        await runtime.approve(item.id, by="bob")
        if item.approvals == 2:
            await runtime.approve(item.id, by="maria")
        status = (await go_on()).status
    return status


async def check_whole_and_finish(desk, runtime, release):
    paused = PAUSED[release]
    runs = await runtime.runs(caller=CALLER)
    assert sorted(run.run_id for run in runs if run.status == "paused") == paused
    assert all(run.total_tokens > 0 for run in runs if run.run_id != "guard")
    await check_totals(runtime)
    assert await outcomes(runtime) == {"done": "ok", "doubt": "in_doubt"}
    assert await runtime.due(desk.agent) == []

    items = await runtime.pending()
    assert sorted(item.run_id for item in items) == [each for each in paused if each != "frozen"]
    for item in items:
        assert item.approved_by == (("maria",) if item.run_id == "two" else ())
        if item.kind == "in_doubt":
            await runtime.resolve(item.id, happened=False, by="bob")
        else:
            await runtime.approve(item.id, by="bob")
    await runtime.unfreeze("wire", by="ops")

    assert sorted(await runtime.due(desk.agent)) == [each for each in paused if each != "guard"]
    for run_id in paused:
        if run_id == "guard":
            assert await past_repeats(runtime, run_id, partial(desk.guarded, runtime)) == "ok"
        else:
            resume = partial(runtime.resume, desk.agent, run_id)
            assert await past_repeats(runtime, run_id, resume) == "completed"
    assert desk.paid == sorted(["done", *paused])
    assert await outcomes(runtime) == dict.fromkeys(desk.paid, "ok")
    assert (await runtime.pending(), await runtime.due(desk.agent)) == ([], [])


@every_release
@on_disk
async def test_an_old_store_opens_whole_and_its_runs_finish(start, release, kind, tmp_path):
    url, desk = services.store_url(kind, tmp_path), Desk(tmp_path)
    finish(start(release, "fill", url, tmp_path))
    async with desk.runtime(url) as runtime:
        await check_whole_and_finish(desk, runtime, release)


@every_release
@on_disk
async def test_an_old_export_comes_in_whole_and_its_runs_finish(start, release, kind, tmp_path):
    desk = Desk(tmp_path)
    finish(start(release, "fill", "memory://", tmp_path))
    async with desk.runtime(services.store_url(kind, tmp_path)) as runtime:
        await runtime.import_runs(tmp_path / "runs.jsonl", take_over=True)
        await check_whole_and_finish(desk, runtime, release)


@every_release
@on_disk
@pytest.mark.parametrize("way", ["opened", "imported"])
async def test_old_writes_and_approvals_get_default_marks(start, release, kind, way, tmp_path):
    url, desk = services.store_url(kind, tmp_path), Desk(tmp_path)
    finish(start(release, "fill_and_prune", url if way == "opened" else "memory://", tmp_path))
    async with desk.runtime(url) as runtime:
        if way == "imported":
            await runtime.import_runs(tmp_path / "runs.jsonl")
            assert await runtime.due(desk.agent) == []
            with pytest.raises(Conflict, match="is held"):
                await runtime.resume(desk.agent, "approval")
            await runtime.import_runs(tmp_path / "runs.jsonl", take_over=True)
        [item] = await runtime.pending("approval")
        await runtime.reject(item.id, by="bob")

        subjects, turns = marks_of("refund", (), {"order": "done"}, CALLER, "new")
        found = await runtime.store.precedents("new", subjects, [], subjects, time.time() - 600)
        assert [write.run_id for write in found.writes] == ["doubt", "done"]
        assert len(found.rejections) == 1
        found = await runtime.store.precedents("new", [], turns, [], 0)
        assert [write.run_id for write in found.writes] == ["doubt"]


@on_disk
async def test_an_upgrade_brings_back_the_approver_that_an_old_import_lost(start, kind, tmp_path):
    url, desk = services.store_url(kind, tmp_path), Desk(tmp_path)
    finish(start(SECOND, "fill", "memory://", tmp_path))
    finish(start(SECOND, "load", url, tmp_path))
    async with desk.runtime(url) as runtime:
        await check_whole_and_finish(desk, runtime, SECOND)


@every_release
@on_disk
async def test_an_old_process_stores_a_result_but_begins_no_write(start, release, kind, tmp_path):
    url, desk = services.store_url(kind, tmp_path), Desk(tmp_path)
    refused = ["new", "stuck", "thinking"] + ["retry"] * (release == SECOND)
    with start(release, "linger", url, tmp_path) as old:
        assert old.stdout.readline() == "ready\n"
        async with desk.runtime(url) as runtime:
            assert (await outcomes(runtime))["begun"] == "running"
            endings = dict(line.split(" ", 1) for line in finish(old).splitlines())
            assert endings == {"begun": "completed", **dict.fromkeys(refused, "refused")}
            assert (desk.paid, (await outcomes(runtime))["begun"]) == (["begun"], "ok")

            if release == FIRST:  # its journal does not say that the tool was idempotent
                await runtime.resolve((await runtime.pending())[0].id, happened=False, by="bob")
            for order in refused:
                run = partial(desk.run, runtime, order)
                assert await past_repeats(runtime, order, run) == "completed"
            assert desk.paid == sorted(["begun", *refused])
            assert await outcomes(runtime) == dict.fromkeys(desk.paid, "ok")
