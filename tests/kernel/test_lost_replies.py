import pytest

import quarterdeck as qd
from quarterdeck.errors import StoreError
from quarterdeck.stores.sqlite import SQLiteStore
from quarterdeck.testing import ScriptedModel


class LosesOneReply(SQLiteStore):
    lost = False

    async def release(self, lease, entries, closing):
        if not self.lost and any(entry.kind == "model_reply" for entry in entries):
            self.lost = True
            raise StoreError("the process died")
        return await super().release(lease, entries, closing)


async def test_a_reply_lost_in_a_crash_still_counts_against_the_output_limit():
    agent, model = qd.Agent("a", "Answer."), ScriptedModel({"a": ["word " * 30]})
    runtime = qd.Runtime(LosesOneReply(), model=model, limits=qd.Limits(max_output_tokens=50))
    async with runtime:
        with pytest.raises(StoreError):
            await runtime.run(agent, "go", run_id="r")
        result = await runtime.resume(agent, "r")
    assert (result.status, len(model.requests)) == ("budget_exhausted", 1)
    assert (result.usage.output_tokens, result.usage.estimated) == (50, True)


async def test_a_reply_lost_in_a_crash_does_not_trip_the_cost_guard():
    agent, store = qd.Agent("a", "Answer."), LosesOneReply()
    async with qd.Runtime(store, model=ScriptedModel({"a": ["Done."]})) as runtime:
        store.lost = True
        for _ in range(10):
            await runtime.run(agent, "go")
        store.lost = False
        with pytest.raises(StoreError):
            await runtime.run(agent, "go", run_id="r")
        assert (await runtime.resume(agent, "r")).status == "completed"
