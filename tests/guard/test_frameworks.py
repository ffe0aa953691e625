"""What holds for an agent of each framework, really installed. Every step is a new process."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

import quarterdeck as qd

each_framework = pytest.mark.parametrize("framework", ["langgraph", "openai_agents", "pydantic_ai"])
SAY = "Refund it."


@pytest.fixture(scope="module")
def launcher():
    with ExitStack() as stack:

        @cache
        def launch(framework):
            command = [sys.executable, "-m", "tests.guard.apps", framework]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            return stack.enter_context(
                subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes)
            )

        yield launch


@pytest.fixture
async def app(launcher, framework, tmp_path):
    store, process = f"sqlite:///{tmp_path}/runs.db", launcher(framework)
    (tmp_path / "paid").touch()

    def step(amounts, **options):
        line = {"folder": str(tmp_path), "store": store, "amounts": amounts, **options}
        print(json.dumps(line), file=process.stdin, flush=True)
        assert int(process.stdout.readline()) == (-signal.SIGKILL if "kill" in options else 0)
        seen = {} if "kill" in options else json.loads((tmp_path / "seen").read_text())
        return SimpleNamespace(paid=list(map(int, (tmp_path / "paid").read_text().split())), **seen)

    def recover(amounts, **options):
        """LangGraph has a checkpoint. The others kept nothing, so the message is sent again."""
        return step(amounts, say=None if framework == "langgraph" else SAY, **options)

    async with qd.Runtime(store) as inbox:
        yield SimpleNamespace(step=step, recover=recover, inbox=inbox)


@each_framework
async def test_a_pause_a_restart_and_an_approval_pay_once_whatever_is_asked_next(app, framework):
    amounts = [250, 250, 260]
    first = app.step(amounts, say=SAY)
    (item,) = await app.inbox.pending()
    assert (len(first.paused), first.paid, item.args["amount"]) == (1, [], 250)
    assert first.paused == [item.id] or framework == "openai_agents"  # whose pause has no room
    too_early = app.step(amounts)
    assert (too_early.paused, too_early.paid) == (first.paused, [])

    await app.inbox.approve(item.id, by="ops")
    approved = app.step(amounts)
    (other,) = await app.inbox.pending()
    assert (approved.paid, len(approved.paused), other.args["amount"]) == ([250], 1, 260)

    await app.inbox.reject(other.id, by="ops", reason="paid already")
    last = app.step(amounts)
    assert (last.paid, last.paused, last.told[0]) == ([250], [], "paid 250")
    assert "already done" in last.told[1] and "paid already" in last.told[2]


@each_framework
async def test_an_approval_is_kept_for_its_call_if_the_model_asks_for_another_amount_first(
    app, tmp_path
):
    waiting = app.step([250], say=SAY, pause=False)
    assert (waiting.paused, "waits for approval" in waiting.told[0]) == ([], True)
    await app.inbox.approve((await app.inbox.pending())[0].id, by="ops")
    for file in tmp_path.glob("graph.db*"):
        file.unlink()
    assert app.step([260], say=SAY, pause=False).paid == []
    assert app.step([260, 250, 250], say=SAY, pause=False).paid == [250]


@each_framework
async def test_a_kill_just_after_a_payment_pays_once(app):
    assert app.step([50], say=SAY, kill="in the tool").paid == [50]
    again = app.recover([50])
    (item,) = await app.inbox.pending()
    assert (again.paid, len(again.paused), item.kind) == ([50], 1, "in_doubt")
    await app.inbox.resolve(item.id, happened=True, result="paid 50", by="ops")
    last = app.step([50])
    assert (last.paid, last.paused, "paid 50" in last.told[0]) == ([50], [], True)


@each_framework
async def test_a_kill_before_the_framework_hears_of_a_payment_needs_nobody(app):
    assert app.step([50], say=SAY, kill="after the tool").paid == [50]
    again = app.recover([50])
    assert (again.paid, again.paused, "paid 50" in again.told[0]) == ([50], [], True)


@pytest.mark.parametrize("framework", ["langgraph"])
async def test_langgraph_alone_pays_twice_after_the_same_kill(app):
    assert app.step([50], say=SAY, kill="in the tool", guarded=False).paid == [50]
    assert app.recover([50], guarded=False).paid == [50, 50]


@each_framework
async def test_a_denied_or_invalid_write_never_runs(app):
    done = app.step([5000, "lots"], say=SAY)
    assert (done.paid, done.paused, done.told[0]) == ([], [], "Denied, not done: over 1,000")
    assert done.told[1].startswith("Invalid arguments: amount")


@pytest.mark.parametrize("framework", ["langgraph"])
async def test_a_graph_that_is_not_async_pauses_and_pays_once(app):
    (item_id,) = app.step([250], say=SAY, sync=True).paused
    await app.inbox.approve(item_id, by="ops")
    assert app.step([250], sync=True).paid == [250]
