import asyncio
import tracemalloc
from contextlib import aclosing

import quarterdeck as qd
from tests.serve import desk
from tests.serve.serving import serving, until


async def collect(frames):
    return [frame async for frame in frames]


def ids(frames):
    return [int(frame["id"]) for frame in frames if "id" in frame]


async def test_a_stream_gives_each_event_once_with_live_text_and_then_the_run(served):
    run_id, frames = await served["shop"].submit("slow"), []
    async for frame in served["auditor"].events(run_id):
        frames.append(frame)
        served.shop.opened.set()
    stored = await served.runtime.events(run_id)
    assert [f["data"] for f in frames if "id" in f] == [event.to_json() for event in stored]
    live = [f["data"] for f in frames[:-1] if "id" not in f]
    assert [(e["seq"], e["data"]["text"]) for e in live][-1] == (0, "All done.")
    assert (frames[-1]["event"], frames[-1]["data"]["output"]) == ("end", "All done.")


async def test_last_event_id_goes_on_from_there(served):
    shop = served["owner"]
    run_id = await shop.submit("refund 500")
    first = await collect(shop.events(run_id))
    assert first[-1]["data"]["status"] == "paused"
    seen = {"Last-Event-ID": str(ids(first)[-1])}
    assert (await shop.get(f"/api/runs/{run_id}/events", headers=seen)).status_code == 204
    await served["maria"].post(f"/api/pending/{first[-1]['data']['pending'][0]['id']}/approve")
    rest = await collect(shop.events(run_id, seen))
    assert ids(first + rest) == [event.seq for event in await served.runtime.events(run_id)]
    assert rest[-1]["data"]["status"] == "completed"
    bad = await shop.get(f"/api/runs/{run_id}/events", headers={"Last-Event-ID": "x"})
    assert bad.status_code == 422


async def test_a_stream_can_stay_open_through_a_pause(served):
    run_id, endings = await served["shop"].submit("refund 500"), []
    async for frame in served["shop"].events(run_id, stay=True):
        if frame["data"]["kind"] == "ending":
            endings.append(frame["data"]["data"]["status"])
            if not (waiting := await served.runtime.pending()):
                break
            await served["maria"].post(f"/api/pending/{waiting[0].id}/approve")
    assert endings == ["paused", "completed"]


async def test_a_stream_follows_a_run_that_another_runtime_holds(tmp_path):
    store, shop = f"sqlite:///{tmp_path}/runs.db", desk.Shop()
    async with serving(store) as served, qd.Runtime(store, model=desk.model, deps=shop) as other:
        began, frames = asyncio.Event(), []
        running = other.run(desk.team, "slow", run_id="far", on_event=lambda _: began.set())
        task = asyncio.create_task(running)
        await began.wait()
        async for frame in served["auditor"].events("far"):
            frames.append(frame)
            shop.opened.set()
        assert (await task).status == frames[-1]["data"]["status"] == "completed"
        assert ids(frames) == [event.seq for event in await other.events("far")]


async def test_a_burst_larger_than_the_buffer_loses_no_event():
    class Busy:
        name, agents, tools = "busy", (), (desk.find_order,)

        async def lead(self, run, input):
            await run.call(desk.find_order, order_id="slow")
            for n in range(600):
                run.not_done(str(n), "skipped")

    async with serving(team=Busy()) as served:
        run_id, frames = await served["shop"].submit("go"), []
        async for frame in served["auditor"].events(run_id):
            frames.append(frame)
            served.shop.opened.set()
        assert ids(frames) == list(range(1, len(await served.runtime.events(run_id)) + 1))
        assert len(frames) > 600


async def test_a_reader_that_stalls_holds_a_page_and_not_the_journal(tmp_path):
    @qd.read_tool
    def document(number: int) -> str:
        return "x" * 200_000

    class Reader:
        name, agents, tools = "reader", (), (document,)

        async def lead(self, run, input):
            for number in range(100):
                run.not_done(str(number), "skipped")
            for number in range(30):
                await run.call(document, number=number)

    async with serving(f"sqlite:///{tmp_path}/runs.db", team=Reader()) as served:
        run_id = (await served["shop"].run("go"))["run_id"]
        async with aclosing(served.app.state.service.follow(run_id)) as events:
            held, seqs = [], []
            tracemalloc.start()
            try:
                async for event in events:
                    await served.runtime.runs(limit=1)  # the store lets go of its last answer
                    held.append(tracemalloc.get_traced_memory()[0])
                    seqs.append(event.seq)
            finally:
                tracemalloc.stop()
        assert seqs == [event.seq for event in await served.runtime.events(run_id)]
    assert max(held) < 2_000_000  # of a journal of 6 MB


async def test_a_reader_that_stalls_lets_go_of_live_events_and_misses_none(served, monkeypatch):
    monkeypatch.setattr("quarterdeck.serve.scheduler._STALLED", 0.01)
    service, run_id = served.app.state.service, await served["shop"].submit("slow")
    with service.scheduler.feed.following(run_id) as stalled:
        events = service.follow(run_id)
        first = await anext(events)
        served.shop.opened.set()
        await served["shop"].settled(run_id)
        await until(lambda: not stalled.events)
    seqs = [event.seq for event in (first, *await collect(events)) if event and event.seq]
    assert seqs == [event.seq for event in await served.runtime.events(run_id)]


async def test_revoking_a_token_ends_its_open_stream(served):
    frames = served["auditor"].events(await served["shop"].submit("slow"))
    await anext(frames)
    served.tokens.revoke("auditor")
    assert "end" not in [frame.get("event") for frame in await collect(frames)]
