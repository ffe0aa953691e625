"""A run is due exactly while there is something to do, however a decision or an error is timed."""

import pytest

import quarterdeck as qd
from quarterdeck.errors import StoreError
from quarterdeck.stores.sqlite import SQLiteStore
from tests.till import Till, pay, script


class Eventful(SQLiteStore):
    """Runs `before_load` or `after_load` once, around a holder's reading of the journal."""

    before_load = after_load = None
    is_full = False

    async def events(self, run_id, after=0):
        before, afterwards = self.before_load, self.after_load
        self.before_load = self.after_load = None
        if before:
            await before()
        events = await super().events(run_id, after)
        if afterwards:
            await afterwards()
        return events

    def append_now(self, lease, entries):
        if self.is_full and entries:
            raise StoreError("full")
        return super().append_now(lease, entries)


@pytest.mark.parametrize("moment", ["before_load", "after_load"])
async def test_a_decision_that_lands_as_the_run_is_taken_is_acted_on_once(moment):
    till, store = Till(), Eventful()
    runtime = qd.Runtime(store, model=script([pay(200), pay(300), pay(400)], "Done."))
    first, second, _ = (await runtime.run(till.agent, "go", run_id="r")).pending
    await runtime.approve(first.id, by="ops")
    setattr(store, moment, lambda: runtime.approve(second.id, by="ops"))
    for _ in range(2):
        assert await runtime.due(till.agent) == ["r"]
        await runtime.resume(till.agent, "r", retry=False)
    assert (till.paid, await runtime.due(till.agent)) == ([200, 300], [])


async def test_a_follow_up_that_could_not_be_stored_leaves_the_run_completed():
    till, store = Till(), Eventful()
    runtime = qd.Runtime(store, model=script("Hello.", "Hello again."))
    await runtime.run(till.agent, "go", run_id="r")
    store.is_full = True
    with pytest.raises(StoreError):
        await runtime.follow_up(till.agent, "r", "more")
    await runtime.resume(till.agent, "r", retry=False)
    assert ((await runtime.runs())[0].status, await runtime.due(till.agent)) == ("completed", [])
