"""Export and import."""

import json
import stat

import pytest

import quarterdeck as qd
from quarterdeck.errors import AlreadyDecided, Conflict, NotFound, UsageError
from tests import services
from tests.stores.samples import held
from tests.till import Till, pay, script

TEXT = "Refund \x00 \udc00 \u2028 😀"
MODEL = script(pay(5), [pay(500), pay(600)], "Done.")


@pytest.mark.parametrize(
    ("source", "target"), [("memory", "sqlite"), ("sqlite", "postgres"), ("postgres", "memory")]
)
async def test_a_paused_run_resumes_in_another_store(source, target, tmp_path):
    till, file = Till(), tmp_path / "runs.jsonl"
    async with (
        qd.Runtime(services.store_url(source, tmp_path), model=MODEL) as old,
        qd.Runtime(services.store_url(target, tmp_path), model=MODEL) as new,
    ):
        await old.submit(till.agent, "go", run_id="pruned")
        await old.cancel("pruned")
        await old.prune(0)
        first, second = (await old.run(till.agent, TEXT, caller="ada", run_id="r")).pending
        await old.reject(first.id, by="ops")
        await old.submit(till.agent, "later", run_id="queued")

        assert (await old.export_runs(file)).copied == (await new.import_runs(file)).copied == 2
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert (await new.runs(), await new.pending()) == (await old.runs(), [second])
        assert await new.events("r") == await old.events("r")
        with pytest.raises(AlreadyDecided):
            await new.approve(first.id, by="ops")
        with pytest.raises(Conflict, match="pruned"):
            await new.run(till.agent, "go", run_id="pruned")
        await new.approve(second.id, by="ops")
        result = await new.run(till.agent, TEXT, caller="ada", run_id="r")
        assert (result.status, till.paid) == ("completed", [5, 600])

        assert (await new.import_runs(file)).skipped["r"] == "it is already in this store"
        assert (await new.result("r")).status == "completed"
        await new.erase("ada")
        assert "erased" in (await new.import_runs(file)).skipped["r"]


async def test_a_running_run_is_left_out_and_an_abandoned_one_is_queued(store, tmp_path):
    runtime, file = qd.Runtime(store), tmp_path / "runs.jsonl"
    await held(store, "live")
    await held(store, "abandoned", seconds=-1)
    [(run_id, why)] = (await runtime.export_runs(file)).skipped.items()
    assert run_id == "live" and "a process is running it" in why
    assert json.loads(file.read_text().splitlines()[1])["run"]["status"] == "queued"


@pytest.fixture
async def export(tmp_path):
    runtime = qd.Runtime(model=MODEL)
    for run_id in "ab":
        await runtime.run(Till().agent, "go", run_id=run_id)
    await runtime.export_runs(tmp_path / "runs.jsonl")
    return tmp_path / "runs.jsonl"


async def test_export_overwrites_nothing_and_leaves_no_partial_file(export):
    before = export.read_bytes()
    with pytest.raises(UsageError, match="File exists"):
        await qd.Runtime().export_runs(export)
    with pytest.raises(NotFound):
        await qd.Runtime().export_runs(export.with_name("new"), ["missing"])
    assert (export.read_bytes(), list(export.parent.iterdir())) == (before, [export])


async def test_another_run_with_the_same_id_is_left_alone(export):
    runtime = qd.Runtime()
    await runtime.submit(Till().agent, "something else", run_id="a")
    done = await runtime.import_runs(export)
    assert (done.copied, done.skipped) == (1, {"a": "another run in this store has its id"})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_that_an_editor_saved_again_is_read(export, encoding):
    export.write_text(export.read_text() + "\n", encoding, newline="\r\n")
    assert (await qd.Runtime().import_runs(export)).copied == 2


def last(old, new):
    return lambda text: new.join(text.rsplit(old, 1))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "line 1: this is not an export"),
        (lambda text: text[: text.rindex('{"end"')], "line 3: the file was cut short"),
        (lambda text: text[:-100], "line 3"),
        (lambda text: text * 2, "line 5: this follows the last line"),
        (last('"version":2', '"version":3'), "version 3.*upgrade"),
        (last('"format":2', '"format":3'), "line 3.*journal format 3"),
        (last('"end":2', '"end":3'), "should have 3 records"),
        (last('"seq":4', '"seq":5'), "line 3.*event 4 is missing"),
        (last('"kind":"intent"', '"kind":"surprise"'), "line 3.*corrupt"),
        (last('"events"', '"evens"'), "'events' is missing"),
        (last('{"run_id":"b"', '{"run_id":"c"'), "line 3.*belongs to the run 'b'"),
        (last('"tokens":', '"tokens":-'), "altered"),
        (last('"preview":"', '"preview":"\\u0000'), "altered"),
        (last('"idempotency_key":"', '"idempotency_key":"\\u0000'), "altered"),
        (last('{"end":2}', '{"freezes":[{"tool":"refund"}]}\n{"end":3}'), "line 4.*by"),
        (last('{"end":2}', '{"reservations":[["k","b",1,"-5",true]]}\n{"end":3}'), "negative"),
        (last('{"end":2}', '{"tombstones":["x"]}\n{"end":3}'), "hexadecimal"),
    ],
)
async def test_a_damaged_file_imports_nothing(export, damage, message):
    export.write_text(damage(export.read_text()))
    runtime = qd.Runtime()
    with pytest.raises(UsageError, match=message):
        await runtime.import_runs(export)
    assert await runtime.runs() == []
