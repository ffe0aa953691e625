"""Export and import."""

import asyncio
import json
import stat

import pytest

import quarterdeck as qd
from quarterdeck.core.store import WriteQuery
from quarterdeck.errors import AlreadyDecided, Conflict, NotFound, UsageError
from tests import services
from tests.stores.samples import held, paying
from tests.till import Till, pay, raising, script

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

        assert (await old.export_runs(file)).copied == 2
        assert (await new.import_runs(file, take_over=True)).copied == 2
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


async def moved(old, new, tmp_path):
    file = tmp_path / f"{len(list(tmp_path.iterdir()))}.jsonl"
    await old.export_runs(file)
    await new.import_runs(file, take_over=True)
    return file


async def test_items_come_with_their_approvers_and_a_withdrawn_one_stays_closed(store, tmp_path):
    till = Till(policy=lambda: qd.ask("a wire", approvals=2))
    old, new = paying(), paying(store)
    half, full, gone = [(await old.run(till.agent, n, run_id=n)).pending[0] for n in "123"]
    for item, by in [(half, "maria"), (full, "maria"), (full, "bob")]:
        await old.approve(item.id, by=by)
    await old.withdraw(gone.id, by="ada")
    await moved(old, new, tmp_path)

    assert await new.runs() == await old.runs()
    assert [(item.id, item.approved_by) for item in await new.pending()] == [(half.id, ("maria",))]
    assert await new.store.item(full.id) == await old.store.item(full.id)
    with pytest.raises(AlreadyDecided, match="withdrawn"):
        await new.approve(gone.id, by="bob")
    await new.approve(half.id, by="bob")
    assert ((await new.resume(till.agent, "1")).status, till.paid) == ("completed", [1])


@pytest.mark.parametrize("is_pruned", [False, True])
@pytest.mark.parametrize("is_erased", [False, True])
@pytest.mark.parametrize("outcome", ["ok", "not_done"])
async def test_a_second_import_settles_a_write_that_was_running(
    store, tmp_path, outcome, is_erased, is_pruned
):
    began, go_on = asyncio.Event(), asyncio.Event()

    @qd.write_tool(policy=lambda: qd.allow(), allowances=[qd.Allowance("once", 1)])
    async def refund(order: str, amount: int) -> str:
        if not began.is_set():
            began.set()
            await go_on.wait()
            if outcome == "not_done":
                raise qd.NotDone("declined")
        return "paid"

    agent, old, new = qd.Agent("action", "Pay.", tools=[refund]), paying(), paying(store)
    running = asyncio.create_task(old.run(agent, "5", caller={"name": "ada"}))
    await began.wait()
    first = await moved(old, new, tmp_path)
    if is_erased:
        assert (await new.erase({"name": "ada"})).writes == 1
    go_on.set()
    await running
    if is_pruned:
        await old.prune(0)
    await moved(old, new, tmp_path)
    await new.import_runs(first)  # the older word changes nothing

    [write] = await new.writes()
    assert (write.outcome, write.erased, write.args is None) == (outcome, is_erased, is_erased)
    assert await new.writes(caller={"name": "ada"}) == ([] if is_erased else await old.writes())
    assert (await new.run(agent, "5")).status == ("paused" if outcome == "ok" else "completed")


async def test_a_second_import_brings_an_unfreeze_and_an_erasure(store, tmp_path):
    till, old, new = Till(), paying(), paying(store)
    await old.run(till.agent, "5", caller="ada")
    await old.prune(0)
    await old.freeze(by="ops")
    await old.run(till.agent, "6", run_id="r")
    first = await moved(old, new, tmp_path)
    await old.unfreeze(by="ops")
    await old.erase("ada")
    await moved(old, new, tmp_path)
    await new.import_runs(first)
    assert (await new.freezes(), await new.due(till.agent)) == ([], ["r"])
    assert [write.erased for write in await new.writes()] == [True]


async def test_a_write_that_was_tried_again_counts_once_from_its_last_try(store, tmp_path):
    allowance = qd.Allowance("all", 100, amount="amount")
    till, old, new = Till(raising(OSError()), allowances=[allowance]), paying(), paying(store)
    [doubt] = (await old.run(till.agent, "60", run_id="r")).pending
    await old.resolve(doubt.id, happened=False, by="ops")
    lease, _ = await old.store.acquire("r", "elsewhere", 60)  # so that the first export skips it
    await moved(old, new, tmp_path)
    await old.store.renew([lease], -1)
    await old.resume(till.agent, "r")
    await moved(old, new, tmp_path)
    assert await new.store.reservations(None, 10) == await old.store.reservations(None, 10)
    assert (await new.run(till.agent, "41")).pending[0].allowances[0].used == 60


@pytest.mark.parametrize("how", ["with its run", "pruned", "erased"])
async def test_marks_and_rejections_move_with_an_export(store, tmp_path, how):
    old, new = qd.Runtime("memory://", model=script(pay(5), pay(500), "Done.")), paying(store)
    agent = Till(asked_for=False).agent
    [item] = (await old.run(agent, "go", run_id="r", caller="ada")).pending
    await old.reject(item.id, by="ops")
    await old.resume(agent, "r")
    [write] = await old.store.writes(WriteQuery())
    if how != "with its run":
        await (old.prune(0) if how == "pruned" else old.erase("ada"))
    await old.export_runs(tmp_path / "file", ["r"] if how == "with its run" else None)
    await new.import_runs(tmp_path / "file")

    found = await store.precedents("me", json.loads(write.subjects), [], item.subjects, 0)
    assert found.writes == [write.erased() if how == "erased" else write]
    assert [each.subject for each in found.rejections] == list(item.subjects) != []


@pytest.fixture
async def export(tmp_path):
    runtime = qd.Runtime(model=MODEL)
    for run_id in "ab":
        await runtime.run(Till().agent, "go", run_id=run_id, caller=run_id)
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
    runtime = qd.Runtime("memory://")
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
        (last('"version":3', '"version":4'), "version 4.*upgrade"),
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
        (last('"turns":[', '"turns":[5,'), "line 3.*string"),
        (last('{"end":2}', '{"rejections":[["s",1,null,0]]}\n{"end":3}'), "line 4.*approvals"),
        (last('{"end":2}', '{"tombstones":["x"]}\n{"end":3}'), "hexadecimal"),
    ],
)
async def test_a_damaged_file_imports_nothing(export, damage, message):
    export.write_text(damage(export.read_text()))
    runtime = qd.Runtime()
    with pytest.raises(UsageError, match=message):
        await runtime.import_runs(export)
    assert await runtime.runs() == []
