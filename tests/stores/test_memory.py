"""A store in memory lasts as long as its runtime, and belongs to it alone."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stores.samples import paying
from tests.till import Till


async def test_it_is_kept_through_a_close_and_is_not_shared():
    runtime = paying()
    async with runtime:
        await runtime.run(Till().agent, "5", run_id="r")
    async with runtime:
        assert [run.run_id for run in await runtime.runs()] == ["r"]
    assert await paying().runs() == []


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_each_side_of_a_fork_goes_on_with_its_own_copy():
    runtime, agent = paying(), Till().agent

    async def run_ids_after(run_id):
        await runtime.run(agent, "5", run_id=run_id)
        return [run.run_id for run in await runtime.runs()]

    asyncio.run(run_ids_after("before"))
    if (child := os.fork()) == 0:
        is_right = False
        try:
            is_right = asyncio.run(run_ids_after("child")) == ["child", "before"]
        finally:
            os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert asyncio.run(run_ids_after("parent")) == ["parent", "before"]


def test_several_threads_use_it_each_with_its_own_loop():
    store, till = paying().store, Till(repeatable=True)

    async def pay_some():
        runtime = paying(store)
        await asyncio.gather(*(runtime.run(till.agent, "5") for _ in range(10)))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(asyncio.run, [pay_some() for _ in range(4)]))
    assert [write.outcome for write in asyncio.run(paying(store).writes())] == ["ok"] * 40
