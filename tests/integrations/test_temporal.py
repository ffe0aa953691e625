"""Clients and workers on Temporal's own server."""

import asyncio
import contextlib
import secrets
import signal
from decimal import Decimal

import pytest
from temporalio.client import WorkflowFailureError

import quarterdeck as qd
from benchmarks.soaks import desk as soak_desk
from benchmarks.soaks import fleet as soak_fleet
from quarterdeck.errors import UsageError
from quarterdeck.integrations.temporal import TemporalClient, TemporalError, TemporalWorker
from quarterdeck.testing import ScriptedModel, call
from tests import parcels, services
from tests.till import over_100

NEVER = 1000  # as a sweep interval: only signals wake runs


class Desk:
    """A team with a name, and so a task queue, of its own. `gate` holds up its writes."""

    def __init__(self, url, *replies, ttl=1000):
        self.url, self.paid, self.name = url, [], f"desk-{secrets.token_hex(4)}"
        self.writing, self.gate = asyncio.Event(), asyncio.Event()
        self.gate.set()

        @qd.write_tool(policy=over_100, approval_ttl=ttl)
        async def refund(order_id: str, amount: Decimal) -> str:
            self.writing.set()
            await self.gate.wait()
            self.paid.append(amount)
            return "paid"

        self.team = qd.Agent(self.name, "Pay.", tools=[refund])
        self.model = ScriptedModel({self.name: replies})

    @contextlib.asynccontextmanager
    async def client(self, address=None, **options):
        async with (
            qd.Runtime(self.url, **options) as runtime,
            TemporalClient(runtime, address or services.temporal_address()) as client,
        ):
            yield client

    @contextlib.asynccontextmanager
    async def worker(self, team=None, sweep=NEVER, address=None, **options):
        async with self.client(address, model=self.model) as client:
            worker = TemporalWorker(client, team or self.team, sweep=sweep, **options)
            working = asyncio.create_task(worker.run())
            try:
                yield worker
            finally:
                worker.stop()
                await working

    def workflow(self, client, run_id="r"):
        return client.temporal.get_workflow_handle(f"quarterdeck/{self.name}/{run_id}")


@pytest.fixture
def url():
    return services.postgres_url()


@pytest.fixture
def temporal():
    """A server of the test's own, which it may stop."""
    with services.Temporal() as server:
        yield server


def refund(amount):
    return call("refund", order_id=f"order-{amount}", amount=amount)


async def until(runtime, status, run_id="r"):
    while (result := await runtime.result(run_id)).status != status:
        await asyncio.sleep(0.05)
    return result


async def test_a_conversation_runs_on_a_worker_and_its_text_stays_out_of_temporal(url):
    desk = Desk(url, refund(500), "Refunded, Ada.", "You are welcome, Ada.")
    async with desk.client() as client, desk.worker():
        queued = await client.submit(desk.team, "I am Ada", caller={"name": "Ada"}, run_id="r")
        [item] = (await client.wait(desk.team, "r")).pending
        await client.runtime.approve(item.id, by="Ada's manager")
        assert await client.wake(desk.name, "r")
        assert await desk.workflow(client).result() == "completed"
        history = (await desk.workflow(client).fetch_history()).events
        await client.submit(desk.team, "Thanks", run_id="r", follow_up=True)
        result = await client.wait(desk.team, "r")
    assert (queued.status, result.output, desk.paid) == ("queued", "You are welcome, Ada.", [500])
    stored = b"".join(event.SerializeToString() for event in history)
    assert b'"paused"' in stored and b"Ada" not in stored and b"refund" not in stored


async def test_a_run_and_a_decision_that_were_never_signalled_are_found(url):
    desk = Desk(url, refund(500), "Done.")
    async with qd.Runtime(url) as runtime, desk.worker(sweep=0.1):
        await runtime.submit(desk.team, "Refund me", run_id="r")
        await runtime.approve((await until(runtime, "paused")).pending[0].id, by="ops")
        await until(runtime, "completed")
    assert desk.paid == [500]


async def test_a_confirmation_and_two_approvals_each_wake_the_run(url):
    desk = Desk(url)
    desk.team = qd.Agent(desk.name, "Help.", tools=parcels.team.tools)
    redirect = call("redirect", order_id="1", address=parcels.ADDRESS, speed="express")
    desk.model = ScriptedModel({desk.name: [redirect, "Done."]})
    async with desk.client() as client, desk.worker():
        await client.submit(desk.team, "Hurry it up", run_id="r")
        waited_for = []
        for person in ("the customer", "omar", "ana"):
            [item] = (await client.wait(desk.team, "r")).pending
            waited_for.append(item.kind)
            await client.runtime.approve(item.id, by=person, roles=["finance"])
            await client.wake(desk.name, "r")
        result = await client.wait(desk.team, "r")
    assert waited_for == ["confirmation", "approval", "approval"]
    assert [write.approvers for write in result.writes] == [("omar", "ana")]


async def test_a_message_is_answered_while_a_write_waits_and_a_freeze_holds_it(url):
    desk = Desk(url, refund(500), "We open at nine.", "Refunded.")
    async with desk.client() as client, desk.worker(sweep=0.2):
        runtime = client.runtime
        await client.submit(desk.team, "Refund me", run_id="r")
        [item] = (await client.wait(desk.team, "r")).pending
        await client.submit(desk.team, "Open?", run_id="r", follow_up=True, while_waiting=True)
        assert (await client.wait(desk.team, "r")).output == "We open at nine."
        await runtime.freeze(by="ops")
        await runtime.approve(item.id, by="ops")
        assert ("frozen" in (await client.wait(desk.team, "r")).reason, desk.paid) == (True, [])
        await runtime.unfreeze(by="ops")
        assert ((await client.wait(desk.team, "r")).output, desk.paid) == ("Refunded.", [500])


async def test_a_paused_run_holds_no_worker(url):
    desk = Desk(url, refund(500))
    async with desk.client() as client, desk.worker(concurrency=1):
        runs = [await client.submit(desk.team, "Refund me") for _ in range(3)]
        assert [(await client.wait(desk.team, run.run_id)).status for run in runs] == ["paused"] * 3


async def test_an_approval_that_expires_wakes_its_run(url):
    desk = Desk(url, refund(500), "No one approved it.", ttl=0.5)
    async with desk.client() as client, desk.worker():
        await client.submit(desk.team, "Refund me", run_id="r")
        result = await until(client.runtime, "completed")
    assert ([problem.outcome for problem in result.problems], desk.paid) == (["expired"], [])


async def test_a_cancel_stops_a_run_on_its_worker(url):
    desk = Desk(url, refund(5), "Done.")
    desk.gate.clear()
    async with desk.client() as client, desk.worker():
        await client.submit(desk.team, "Refund me", run_id="r")
        await desk.writing.wait()
        await client.runtime.cancel("r")
        assert await desk.workflow(client).result() == "cancelled"
        assert [item.kind for item in await client.runtime.pending()] == ["in_doubt"]


async def test_cancelling_the_workflow_cancels_the_run(url):
    desk = Desk(url, refund(500))
    async with desk.client() as client, desk.worker():
        await client.submit(desk.team, "Refund me", run_id="r")
        await client.wait(desk.team, "r")
        await desk.workflow(client).cancel()
        with pytest.raises(WorkflowFailureError):
            await desk.workflow(client).result()
        assert (await client.runtime.result("r")).status == "cancelled"


async def test_a_wake_does_not_retry_a_failed_run_but_requeuing_does(url):
    outcomes = [qd.errors.ModelError("down"), "Done."]
    desk = Desk(url, *[lambda _: outcomes.pop(0)] * 2)
    async with desk.client() as client, desk.worker():
        await client.submit(desk.team, "Hello", run_id="r")
        for _ in range(2):
            assert await desk.workflow(client).result() == "failed"
            await client.wake(desk.name, "r")
        await client.runtime.requeue(desk.team, "r")
        await client.wake(desk.name, "r")
        assert (await client.wait(desk.team, "r")).output == "Done."


async def test_draining_finishes_the_write_in_flight_and_hands_the_run_on(url):
    desk = Desk(url, refund(5), refund(6), "Done.")
    desk.gate.clear()
    async with desk.client() as client:
        async with desk.worker() as first:
            await client.submit(desk.team, "Refund me", run_id="r")
            await desk.writing.wait()
            first.stop()
            await asyncio.sleep(0.2)
            desk.gate.set()
        assert (desk.paid, (await client.runtime.result("r")).status) == ([5], "queued")
        async with desk.worker():
            result = await client.wait(desk.team, "r")
    assert (result.status, result.usage.model_calls, desk.paid) == ("completed", 4, [5, 6])


async def test_a_write_that_outlasts_the_grace_is_left_in_doubt(url):
    desk = Desk(url, refund(5), "Done.")
    desk.gate.clear()
    async with desk.client() as client:
        async with desk.worker(grace=0.1):
            await client.submit(desk.team, "Refund me", run_id="r")
            await desk.writing.wait()
        result = await client.runtime.result("r")
    assert (result.status, [item.kind for item in result.pending]) == ("queued", ["in_doubt"])


async def test_a_worker_with_other_code_leaves_the_run_for_one_that_fits(url, caplog):
    desk = Desk(url, refund(5), "Done.")
    async with desk.client() as client:
        async with desk.worker(qd.Agent(desk.name, "I have no tools.")):
            await client.submit(desk.team, "Refund me", run_id="r")
            while "The team has changed" not in caplog.text:
                await asyncio.sleep(0.05)
        async with desk.worker():
            assert (await client.wait(desk.team, "r")).status == "completed"


async def test_runs_that_no_worker_fits_do_not_hide_a_decision_on_another(url):
    @qd.read_tool
    def spare() -> str:
        return ""

    desk = Desk(url, refund(500), "Done.")
    older = qd.Agent(desk.name, "Pay.", tools=[*desk.team.tools, spare])
    async with qd.Runtime(url, model=desk.model) as runtime:
        for run_id, team in [*((f"old-{n}", older) for n in range(6)), ("r", desk.team)]:
            [item] = (await runtime.run(team, "Refund me", run_id=run_id)).pending
            await runtime.approve(item.id, by="ops")
        async with desk.worker(sweep=1, concurrency=4), asyncio.timeout(90):
            await until(runtime, "completed")
    assert desk.paid == [500]


async def test_a_worker_on_another_store_says_so(url, caplog):
    desk = Desk(url)
    async with desk.client() as client:
        desk.url = services.postgres_url()
        async with desk.worker():
            await client.submit(desk.team, "Hello", run_id="r")
            assert await desk.workflow(client).result() == "not_found"
        assert await client.runtime.due(desk.team) == ["r"]
    assert "Run 'r' is not in this worker's store" in caplog.text


async def test_a_run_submitted_while_temporal_is_down_runs_once_it_is_back(url, temporal):
    desk = Desk(url, refund(5), "Done.")
    async with desk.client(temporal.address) as client:
        temporal.stop()
        assert (await client.submit(desk.team, "Refund me", run_id="r")).status == "queued"
        await asyncio.to_thread(temporal.start)  # with all its workflows forgotten
        async with desk.worker(sweep=0.1, address=temporal.address):
            assert (await client.wait(desk.team, "r")).status == "completed"


async def test_mistakes_in_connecting_say_what_to_do(url):
    with pytest.raises(UsageError, match="cannot share a memory"):
        TemporalClient(qd.Runtime(), services.temporal_address())
    async with qd.Runtime(url) as runtime:
        with pytest.raises(UsageError, match="HOST:PORT"):
            TemporalClient(runtime, "localhost")
        with pytest.raises(UsageError, match="async with"):
            await TemporalClient(runtime, services.temporal_address()).submit(soak_desk.action, "")
        with pytest.raises(TemporalError, match="nowhere"):
            await TemporalClient(
                runtime, services.temporal_address(), namespace="nowhere"
            ).__aenter__()
        assert await runtime.runs() == []


@pytest.mark.parametrize("outage", [False, True], ids=["temporal up", "temporal down"])
async def test_the_command_hands_its_runs_back_on_sigterm(url, temporal, tmp_path, outage):
    address, team = temporal.address, soak_desk.supervisor
    async with qd.Runtime(url) as runtime, TemporalClient(runtime, address) as client:
        with soak_fleet.Fleet(url, address, tmp_path, SOAK_DELAY="1") as fleet:
            worker = await fleet.add()
            await client.submit(team, "Settle it", run_id="r")
            while len(await runtime.events("r")) < 3:
                await asyncio.sleep(0.05)
            if outage:
                temporal.stop()
            assert await fleet.end(worker, signal.SIGTERM) == 0
        [run] = await runtime.runs()
        assert (run.status, run.holder) == ("queued", None)


async def test_a_fleet_survives_a_killed_worker_and_a_database_crash(tmp_path):
    with services.Postgres() as postgres:
        report = await soak_fleet.chaos(
            postgres, services.temporal_address(), tmp_path, 12, 1, kills=1, drains=0, crashes=1
        )
    assert (report["faults"], report["completed"]) == ([], 12)
    assert (report["workers_killed"], report["postgres_crashes"]) == (1, 1)


async def test_a_worker_asks_the_provider_and_goes_on_without_a_person(url):
    desk, listed = Desk(url, refund(5), "Refunded."), {}

    @qd.write_tool(name="refund", policy=over_100, reconcile=lambda order_id: listed[order_id])
    def lose_the_reply(order_id: str, amount: Decimal) -> str:
        desk.paid.append(amount)
        raise TimeoutError("no reply")

    team = qd.Agent(desk.name, "Pay.", tools=[lose_the_reply])
    async with desk.client() as client, desk.worker(team, sweep=0.1):
        await client.submit(team, "Refund me", run_id="r")
        assert [item.kind for item in (await client.wait(team, "r")).pending] == ["in_doubt"]
        listed["order-5"] = "re_1"
        result = await until(client.runtime, "completed")
    assert (result.writes[0].result, desk.paid) == ("re_1", [5])
