"""Quarterdeck's side of the peer benchmark does the work that it is timed on."""

import pytest

from benchmarks import measure, tokens, work
from benchmarks.server import Server
from benchmarks.sides import quarterdeck as side


@pytest.fixture(autouse=True)
def no_calls_yet():
    work.calls.clear()


@pytest.mark.parametrize("entry", ["agents", "gated_writes", "counted_writes", "guarded_writes"])
async def test_each_workload_calls_its_tool_once_a_hop(entry):
    await measure.once(side, entry, work.Setup(hops=3))
    assert work.calls["tool"] == 3


def test_a_side_that_skips_its_work_fails():
    with pytest.raises(SystemExit, match="Expected"):
        measure.check("guarded_writes", work.Setup(), [work.RECORD])


async def test_a_gated_write_is_counted_with_its_sign_off_and_its_judge():
    with Server(hops=1) as server:
        async with side.gated_writes(work.Setup(hops=1, server=server.url)) as job:
            assert await job() == work.FINAL_ANSWER
        server.shutdown()
    assert server.calls == {"supervisor": 2, "worker": 2, "sign_off": 1, "judge": 1}
    prompts = [tokens.prompt_text(body) for body in server.requests]
    assert len(prompts) == 6 and any("yes or no" in each for each in prompts)
