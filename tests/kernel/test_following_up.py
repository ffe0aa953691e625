"""What a new message knows of the writes that the last one left unfinished."""

import asyncio

import pytest

import quarterdeck as qd
from quarterdeck.stores.sqlite import SQLiteStore
from tests.till import Till, pay, script, told


@pytest.mark.parametrize(
    ("happened", "text"), [(True, "receipt 7"), (False, "not happen"), (None, "may have happened")]
)
async def test_the_model_is_told_what_became_of_a_write_that_was_cut_short(happened, text):
    @qd.write_tool(policy=lambda: qd.allow())
    async def refund(order: str, amount: int) -> str:
        await asyncio.Event().wait()

    agent, model = qd.Agent("action", "", tools=[refund]), script(pay(5), "answered")
    limits = qd.Limits(deadline=0.5)
    async with qd.Runtime(model=model) as runtime:
        (item,) = (await runtime.run(agent, "go", run_id="r", limits=limits)).pending
        if happened is not None:
            await runtime.resolve(item.id, happened=happened, result="receipt 7", by="ops")
        result = await runtime.follow_up(agent, "r", "Was I paid?", limits=qd.Limits(deadline=60))
        assert result.output == "answered" and text in told(model)[0]
        assert result.pending == (() if happened is not None else (item,))
        assert [e.kind for e in await runtime.events("r")].count("tool_result") == 1


class SlowToSync(SQLiteStore):
    """As in a real store, a release can be read before its holder hears that it is stored."""

    def __init__(self):
        super().__init__()
        self.released = asyncio.Event()

    async def release(self, *args):
        appended = await super().release(*args)
        self.released.set()
        await asyncio.sleep(0.02)
        return appended


async def test_a_run_that_reads_as_completed_takes_a_next_message():
    store, agent = SlowToSync(), qd.Agent("action", "")
    async with qd.Runtime(store, model=script("One.", "Two.")) as runtime:
        first = asyncio.create_task(runtime.run(agent, "go", run_id="r"))
        await store.released.wait()
        assert (await runtime.result("r")).status == "completed"
        assert (await runtime.follow_up(agent, "r", "more")).output == "Two."
        assert (await first).output == "One."


@pytest.mark.parametrize("decision", ["approve", "withdraw"])
async def test_a_run_that_reads_as_paused_can_be_decided_and_resumed(decision):
    store, till = SlowToSync(), Till()
    async with qd.Runtime(store, model=script(pay(200), "Done.")) as runtime:
        first = asyncio.create_task(runtime.run(till.agent, "go", run_id="r"))
        await store.released.wait()
        (item,) = await runtime.pending("r")
        await getattr(runtime, decision)(item.id, by="ops")
        assert (await runtime.resume(till.agent, "r")).output == "Done."
        assert (await first).status == "paused"
