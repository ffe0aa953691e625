"""Writes that share an id take turns, so a policy sees what the write before it left."""

import asyncio
from decimal import Decimal

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call


class Orders:
    """Each order is worth 90, and a refund takes until `go` is set."""

    def __init__(self, store):
        self.left = {"A": 90, "B": 90}
        self.began, self.go = asyncio.Queue(), asyncio.Event()

        def policy(order_id, amount):
            return qd.allow() if amount <= self.left[order_id] else qd.deny("too much")

        @qd.write_tool(policy=policy, repeatable=True)
        async def refund(order_id: str, amount: Decimal) -> None:
            """Refund an order."""
            self.began.put_nowait(order_id)
            await self.go.wait()
            self.left[order_id] -= amount

        def reply(request):
            order_id = request.messages[0].text
            return "Done." if request.index else call("refund", order_id=order_id, amount=90)

        self.agent = qd.Agent("action", "", tools=[refund])
        self.runtime = qd.Runtime(store, model=ScriptedModel({"action": reply}))

    def start(self, order_id, **options):
        return asyncio.create_task(self.runtime.run(self.agent, order_id, **options))


async def test_tickets_that_race_never_overpay(store):
    orders = Orders(store)
    tickets = [orders.start("A", caller=f"caller {n}") for n in range(8)]
    await orders.began.get()
    await asyncio.sleep(0.05)
    orders.go.set()
    results = await asyncio.gather(*tickets)
    assert (orders.left["A"], sum(len(each.writes) for each in results)) == (0, 1)
    assert {each.status for each in results} == {"completed"}


async def test_the_retry_of_a_write_in_doubt_takes_its_turn(store):
    steps = []
    began, go = asyncio.Event(), asyncio.Event()

    @qd.write_tool(policy=lambda: qd.allow(), idempotent=True)
    async def refund(ctx: qd.Context, order_id: str) -> None:
        """Refund an order."""
        if ctx.run_id == "second":
            began.set()
            await go.wait()
        elif not began.is_set():
            raise ConnectionError("no answer")
        steps.append(ctx.run_id)

    def reply(request):
        return "Done." if request.index else call("refund", order_id="A")

    agent = qd.Agent("action", "", tools=[refund])
    async with qd.Runtime(store, model=ScriptedModel({"action": reply})) as runtime:
        await runtime.run(agent, "Refund A.", run_id="first")
        (item,) = (await runtime.run(agent, "Refund A.", run_id="second")).pending
        await runtime.approve(item.id, by="ann")
        second = asyncio.create_task(runtime.resume(agent, "second"))
        await began.wait()
        retry = asyncio.create_task(runtime.resume(agent, "first"))
        await asyncio.sleep(0.1)
        go.set()
        await asyncio.gather(second, retry)
    assert steps == ["second", "first"]


async def test_writes_to_other_things_do_not_wait(store):
    orders = Orders(store)
    tickets = [orders.start(each, caller="ann") for each in "AB"]
    assert {await orders.began.get(), await orders.began.get()} == {"A", "B"}
    orders.go.set()
    await asyncio.gather(*tickets)


async def test_waiting_for_a_turn_uses_none_of_the_runs_time():
    orders = Orders("memory://")
    first = orders.start("A")
    await orders.began.get()
    second = orders.start("A", limits=qd.Limits(deadline=0.5))
    await asyncio.sleep(1)
    orders.go.set()
    await first
    assert [problem.outcome for problem in (await second).problems] == ["denied"]
    assert (await second).status == "completed"


async def test_a_run_that_waits_for_a_turn_can_be_cancelled():
    orders = Orders("memory://")
    first = orders.start("A")
    await orders.began.get()
    second = orders.start("A", run_id="second")
    await asyncio.sleep(0.1)
    await orders.runtime.cancel("second")
    assert (await second).status == "cancelled"
    orders.go.set()
    assert ((await first).status, orders.left["A"]) == ("completed", 0)
