"""Race processes on tickets for a shared table of orders, and kill them at random.

    python -m benchmarks.soaks.orders --tickets 1000 --orders 50 --processes 8

The model is scripted. The policy is the quickstart's, and the tool is `repeatable` and checks
nothing, so only turns keep an order from being overpaid. Tickets for one order come together, and
ask for more than it has. A write in doubt is resolved truthfully, and an approval is given only if
the table allows it at that moment. The audit reads the table, not the store.

Each store is then raced again with turns switched off, which must overpay. Exits 1 on a fault.
"""

import argparse
import asyncio
import contextlib
import json
import multiprocessing
import os
import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from decimal import Decimal
from pathlib import Path

import quarterdeck as qd
from benchmarks import stored
from quarterdeck.errors import AlreadyDecided, RunBusy
from quarterdeck.testing import ScriptedModel, asked, call
from tests import services

UNASKED = 100
_TICKETS_AT_ONCE = 2  # in each process


class Shop:
    """The application's own database. Amounts are whole dollars."""

    def __init__(self, path):
        self._path = path

    def sql(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self._path, timeout=60)) as db, db:
            db.row_factory = sqlite3.Row
            db.execute("PRAGMA synchronous = OFF")
            return db.execute(statement, values).fetchall()

    def fill(self, tickets, orders, chance):
        self.sql("CREATE TABLE orders (id TEXT PRIMARY KEY, email, paid)")
        self.sql("CREATE TABLE refunds (key, order_id, amount, approved)")
        self.sql("CREATE TABLE tickets (id INTEGER PRIMARY KEY, order_id, amount, taken)")
        for n in range(orders):
            paid = chance.choice((60, 90, 100, 250, 400))
            self.sql("INSERT INTO orders VALUES (?, ?, ?)", str(n), f"{n}@example.com", paid)
        for n in range(tickets):
            order_id = str(n * orders // tickets)
            self.sql("INSERT INTO tickets VALUES (?, ?, ?, 0)", n, order_id, chance.randint(5, 60))

    def order(self, order_id):
        refunded = "SELECT coalesce(sum(amount), 0) FROM refunds WHERE order_id = orders.id"
        found = self.sql(f"SELECT *, ({refunded}) AS refunded FROM orders WHERE id = ?", order_id)
        return found[0] if found else None

    def next_tickets(self):
        """One, or none if all have been taken."""
        first = "SELECT min(id) FROM tickets WHERE NOT taken"
        return self.sql(f"UPDATE tickets SET taken = 1 WHERE id = ({first}) RETURNING *")


def refund_policy(ctx: qd.Context, order_id: str, amount: Decimal) -> qd.Verdict:
    order = ctx.deps.order(order_id)
    if order is None or order["email"] != ctx.caller["email"]:
        return qd.deny("this customer has no such order")
    if not 0 < amount <= order["paid"] - order["refunded"]:
        return qd.deny("that is not an amount that is left to refund")
    return qd.allow() if order["refunded"] + amount <= UNASKED else qd.ask("over 100 in all")


@qd.write_tool(policy=refund_policy, asked_for="for money back", repeatable=True)
async def refund(ctx: qd.Context, order_id: str, amount: Decimal) -> str:
    """Refund part or all of an order."""
    await asyncio.sleep(random.uniform(0, 0.03))
    payment = (ctx.idempotency_key, order_id, int(amount), bool(ctx.approvers))
    ctx.deps.sql("INSERT INTO refunds VALUES (?, ?, ?, ?)", *payment)
    await asyncio.sleep(random.uniform(0, 0.03))
    return f"refunded {amount}"


TEAM = qd.Agent("action", "Pay the refund that the customer asks for.", tools=[refund])


def reply(request):
    _, amount, _, order_id = request.messages[0].text.split()
    return call("refund", order_id=order_id, amount=amount)


def runtime_for(url, shop, has_turns):
    script = {"action": [reply, "Done."], "asked_for": [asked(True)]}
    runtime = qd.Runtime(url, model=ScriptedModel(script, keep_requests=False), deps=shop)
    if not has_turns:
        switch_turns_off(runtime.store)
    return runtime


def switch_turns_off(store):
    """Everyone is told that it is their turn, so the fence on intents has to go too."""
    intend = store.intend

    async def take_turn(*_):
        return None

    async def intend_unfenced(lease, entries, claims):
        *earlier, intent = entries
        data = json.dumps({**json.loads(intent.data), "turns": []})
        return await intend(lease, [*earlier, intent._replace(data=data)], claims)

    store.take_turn = take_turn
    store.intend = intend_unfenced


async def deliver(runtime, ticket):
    text = f"Refund {ticket['amount']} on {ticket['order_id']}"
    caller = {"email": f"{ticket['order_id']}@example.com"}
    with contextlib.suppress(RunBusy):  # another process took it up as due
        await runtime.run(TEAM, text, caller=caller, run_id=f"t{ticket['id']}")


async def resume_due(runtime, most=None):
    due = await runtime.due(TEAM)
    for run_id in random.sample(due, len(due))[:most]:
        with contextlib.suppress(RunBusy):
            await runtime.resume(TEAM, run_id)
    return len(due)


def work(url, shop, has_turns):
    async def serve(runtime):
        while True:
            await resume_due(runtime, most=2)
            for ticket in shop.next_tickets():
                await deliver(runtime, ticket)
            await asyncio.sleep(0.01)

    async def forever():
        async with runtime_for(url, shop, has_turns) as runtime:
            await asyncio.gather(*(serve(runtime) for _ in range(_TICKETS_AT_ONCE)))

    random.seed(os.getpid())
    asyncio.run(forever())


async def decide(runtime, shop, counts):
    """Settle all that waits, as a careful person would, and say how much that was."""
    items = await runtime.pending(limit=10**6)
    for item in items:
        order = shop.order(item.args["order_id"])
        with contextlib.suppress(AlreadyDecided):
            if item.kind == "in_doubt":
                happened = bool(
                    shop.sql("SELECT 1 FROM refunds WHERE key = ?", item.idempotency_key)
                )
                await runtime.resolve(item.id, happened=happened, by="ops")
                counts["happened" if happened else "not_happened"] += 1
            elif Decimal(item.args["amount"]) <= order["paid"] - order["refunded"]:
                await runtime.approve(item.id, by="ops")
                counts["approved"] += 1
            else:
                await runtime.reject(item.id, by="ops")
                counts["rejected"] += 1
    return len(items)


def audit(paid, refunds, outcomes, statuses):
    """`paid` is by order, `refunds` are in order, and `outcomes` are the ledger's by key."""
    faults = []
    totals = Counter()
    for each in refunds:
        totals[each["order_id"]] += each["amount"]
        if totals[each["order_id"]] > UNASKED and not each["approved"]:
            faults.append(f"{each['key']} went over {UNASKED} with no approver")
    keys = Counter(each["key"] for each in refunds)
    recorded = {key for key, outcome in outcomes.items() if outcome != "not_done"}
    return [
        *(f"order {id} was overpaid by {n - paid[id]}" for id, n in totals.items() if n > paid[id]),
        *faults,
        *(f"{key} was paid {times} times" for key, times in keys.items() if times > 1),
        *(f"{key} was paid, and is not ok" for key in keys if outcomes.get(key) != "ok"),
        *(f"{key} is {outcomes[key]}, and was not paid" for key in sorted(recorded - set(keys))),
        *(f"{id} is {status}" for id, status in statuses.items() if status != "completed"),
    ]


async def race(runtime, shop, processes, start, chance, counts):
    """Keep killing and replacing workers until every ticket is taken. Gives its own faults."""
    workers = [start() for _ in range(processes)]
    faults = []

    def kill(worker):
        if not worker.is_alive():
            faults.append(f"a process ended by itself, with {worker.exitcode}")
        worker.kill()
        worker.join()

    try:
        [(tickets,)] = shop.sql("SELECT count(*) FROM tickets")
        next_kill = 0
        patience = time.monotonic() + 120 + tickets
        while (taken := shop.sql("SELECT sum(taken) FROM tickets")[0][0]) < tickets and not faults:
            if time.monotonic() > patience:
                faults.append(f"it stalled after {taken} tickets")
            if taken > next_kill:
                kill(workers.pop(chance.randrange(processes)))
                workers.append(start())
                counts["kills"] += 1
                next_kill = taken + chance.randrange(8)
            await decide(runtime, shop, counts)
            await asyncio.sleep(chance.uniform(0, 0.05))
    finally:
        for worker in workers:
            kill(worker)
    return faults


async def soak(kind, tickets, orders, processes, has_turns=True, seed=0):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["quarterdeck.testing", "quarterdeck.stores.postgres", "tests.services"]
    )
    chance = random.Random(seed)
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        url = services.store_url(kind, folder)
        shop = Shop(Path(folder, "shop.db"))
        shop.fill(tickets, orders, chance)

        def start():
            worker = context.Process(target=work, args=(url, shop, has_turns), daemon=True)
            worker.start()
            return worker

        async with runtime_for(url, shop, has_turns) as runtime:
            await runtime.runs()  # the store is made before the race
            faults = await race(runtime, shop, processes, start, chance, counts)
            begun = {run.run_id for run in await runtime.runs(limit=tickets)}
            for ticket in shop.sql("SELECT * FROM tickets"):
                if f"t{ticket['id']}" not in begun:  # its process died as it took it
                    await deliver(runtime, ticket)
            for _ in range(100):
                if not await resume_due(runtime) + await decide(runtime, shop, counts):
                    break
            statuses = {run.run_id: run.status for run in await runtime.runs(limit=tickets)}
            outcomes = {write.id: write.outcome for write in await runtime.writes()}
        paid = dict(map(tuple, shop.sql("SELECT id, paid FROM orders")))
        refunds = shop.sql("SELECT * FROM refunds ORDER BY rowid")
    faults += audit(paid, refunds, outcomes, statuses)
    return {
        "tickets": len(statuses),
        "orders": orders,
        "processes": processes,
        "refunds": len(refunds),
        **{name: counts[name] for name in ("kills", "approved", "rejected")},
        "doubts_resolved": {name: counts[name] for name in ("happened", "not_happened")},
        "overpaid": sum("overpaid" in fault for fault in faults),
        "faults": faults,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tickets", type=int, default=1000)
    parser.add_argument("--orders", type=int, default=50)
    parser.add_argument("--processes", type=int, default=8)
    parser.add_argument("--stores", nargs="+", default=["sqlite", "postgres"])
    parser.add_argument("--save", action="store_true", help="store the result")
    options = parser.parse_args()
    reports = {}
    for kind in options.stores:
        size = (kind, options.tickets, options.orders, options.processes)
        report = reports[kind] = asyncio.run(soak(*size))
        report["overpaid_without_turns"] = asyncio.run(soak(*size, has_turns=False))["overpaid"]
        if not report["overpaid_without_turns"]:
            report["faults"].append(
                "nothing was overpaid without turns, so the race proves nothing"
            )
        print(kind, json.dumps(report), flush=True)
    if options.save:
        stored.save("orders", reports)
    sys.exit(any(report["faults"] for report in reports.values()))


if __name__ == "__main__":
    main()
