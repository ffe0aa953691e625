"""A run that one process starts and another finishes, also in nested teams and branches."""

import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.conformance.first_process import SCENARIOS


def start_elsewhere(desk, scenario):
    command = [sys.executable, "-m", "tests.conformance.first_process"]
    done = subprocess.run(
        [*command, desk.shape, desk.folder, scenario],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    desk.open(SCENARIOS[scenario])
    return done


async def test_an_approval_from_a_fresh_process_repeats_no_write_and_no_model_call(desk):
    assert start_elsewhere(desk, "pause").stdout == "paused\n"
    (item,) = await desk.runtime.pending()
    assert (item.path[0], item.path[-1]) == (desk.team.name, "clerk")
    if desk.shape == "nested":
        assert item.path == ("supervisor", "team", "graph", "handoffs", "clerk")
    if desk.shape == "parallel":
        assert desk.world.did("model scout")
    await desk.runtime.approve(item.id, by="ops")
    assert (await desk.resume()).status == "completed"
    assert desk.world.did("refund") == ["refund 5", "refund 500"]
    assert max(Counter(desk.world.did("model")).values()) == 1


async def test_a_kill_in_the_third_write_leaves_that_one_in_doubt(desk):
    assert start_elsewhere(desk, "kill").returncode == -signal.SIGKILL
    (item,) = (await desk.resume()).pending
    assert (item.kind, item.args) == ("in_doubt", {"order_id": "A3", "amount": 3})
    await desk.runtime.resolve(item.id, happened=True, result="paid 3", by="ops")
    assert (await desk.resume()).status == "completed"
    assert desk.world.did("refund") == ["refund 1", "refund 2", "refund 3"]
    assert "paid 3" in desk.model.told()[2]
    assert max(Counter(desk.world.did("model clerk")).values()) == 1
