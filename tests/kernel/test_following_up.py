"""What a new message knows of the writes that the last one left unfinished."""

import asyncio

import pytest

import quarterdeck as qd
from tests.till import pay, script, told


@pytest.mark.parametrize("stop", ["deadline", "cancel"])
@pytest.mark.parametrize(
    ("happened", "text"), [(True, "receipt 7"), (False, "not happen"), (None, "may have happened")]
)
async def test_the_model_is_told_what_became_of_a_write_that_was_cut_short(stop, happened, text):
    @qd.write_tool(policy=lambda: qd.allow())
    async def refund(order: str, amount: int) -> str:
        if stop == "cancel":
            await runtime.cancel("r")
        await asyncio.Event().wait()

    agent, model = qd.Agent("action", "", tools=[refund]), script(pay(5), "answered")
    limits = qd.Limits(deadline=0.5 if stop == "deadline" else 60)
    async with qd.Runtime(model=model) as runtime:
        (item,) = (await runtime.run(agent, "go", run_id="r", limits=limits)).pending
        if happened is not None:
            await runtime.resolve(item.id, happened=happened, result="receipt 7", by="ops")
        result = await runtime.follow_up(agent, "r", "Was I paid?", limits=qd.Limits(deadline=60))
        assert result.output == "answered" and text in told(model)[0]
        assert result.pending == (() if happened is not None else (item,))
        assert [e.kind for e in await runtime.events("r")].count("tool_result") == 1
