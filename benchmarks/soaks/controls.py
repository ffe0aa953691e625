"""Race processes on one allowance, kill them at random, and freeze them in mid-load.

    python -m benchmarks.soaks.controls --writes 1000 --processes 8

The model is scripted. Every process draws on the same key of the allowance until it is full, and
then on the next, so the limit is raced for many times. One run in ten needs an approval, which is
given only during a freeze. The audit reads the file that the tools wrote, not the store's totals.
Exits 1 if it finds a fault.
"""

import argparse
import asyncio
import contextlib
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path

import quarterdeck as qd
from quarterdeck.errors import RunBusy
from quarterdeck.testing import ScriptedModel, call
from tests import services

LIMIT = Decimal(1000)
_FREEZES = 3


def pay(ctx, tool, **fields):
    line = {"key": ctx.idempotency_key, "run_id": ctx.run_id, "tool": tool, **fields}
    with ctx.deps.open("a") as till:
        till.write(json.dumps(line) + "\n")


@qd.write_tool(
    policy=lambda: qd.allow(),
    allowances=[qd.Allowance("refunds", LIMIT, amount="amount", key="day")],
)
async def refund(ctx: qd.Context, order_id: str, day: int, amount: Decimal) -> None:
    await asyncio.sleep(random.uniform(0, 0.02))
    if random.random() < 0.1:
        raise qd.NotDone("The bank declined it.")
    pay(ctx, "refund", day=day, amount=str(amount))
    await asyncio.sleep(random.uniform(0, 0.02))


@qd.write_tool(idempotent=True)
async def credit(ctx: qd.Context, order_id: str) -> None:
    if ctx.idempotency_key not in ctx.deps.read_text():
        pay(ctx, "credit")


TEAM = qd.Agent("action", "Pay.", tools=[refund, credit])


def reply(request):
    day, _, amount = request.messages[0].text.partition(" ")
    if not amount:
        return call("credit", order_id=request.run_id)
    return call("refund", order_id=request.run_id, day=day, amount=amount)


def runtime_for(url, till):
    model = ScriptedModel({"action": [reply, "Done."]}, keep_requests=False)
    return qd.Runtime(url, model=model, deps=till)


def paid(till):
    return [json.loads(line) for line in till.read_text().split("\n")[:-1]]


async def resume_due(runtime):
    for run_id in await runtime.due(TEAM):
        with contextlib.suppress(RunBusy):
            await runtime.resume(TEAM, run_id)


def work(url, till):
    async def forever():
        day = max((line.get("day", 0) for line in paid(till)), default=0)
        async with runtime_for(url, till) as runtime:
            while True:
                if random.random() < 0.1:
                    await runtime.run(TEAM, "credit")
                    await resume_due(runtime)
                result = await runtime.run(TEAM, f"{day} {random.randint(1, 9999) / 100}")
                day += any(item.allowances for item in result.pending)
                if result.status == "paused" and not result.pending:
                    await asyncio.sleep(0.2)

    random.seed(os.getpid())
    asyncio.run(forever())


async def approve_credits(runtime):
    items = [item for item in await runtime.pending(limit=10**6) if item.tool == "credit"]
    return [(await runtime.approve(i.id, by="ops")).run_id for i in items if i.kind == "approval"]


async def freeze_and_watch(runtime, till, kill_one):
    """The runs that were approved while frozen, and what got through."""
    in_flight = {write.idempotency_key for write in await runtime.freeze(by="ops")}
    paid_before, stored_before = len(paid(till)), {write.id for write in await runtime.writes()}
    approved = await approve_credits(runtime)
    await resume_due(runtime)
    kill_one()
    await asyncio.sleep(0.5)
    late = {line["key"] for line in paid(till)[paid_before:]} - in_flight
    late |= {write.id for write in await runtime.writes()} - stored_before
    await runtime.unfreeze(by="ops")
    return approved, [f"{key} began during a freeze" for key in late]


def audit(lines, ledger, approved):
    days, outcomes = defaultdict(Decimal), {write.id: write.outcome for write in ledger}
    for line in lines:
        days[line.get("day")] += Decimal(line.get("amount", 0))
    keys, runs = Counter(line["key"] for line in lines), {line["run_id"] for line in lines}
    return [
        *(f"day {day} paid {total}" for day, total in days.items() if total > LIMIT),
        *(f"{key} was paid {times} times" for key, times in keys.items() if times > 1),
        *(
            f"{key} was paid unrecorded"
            for key in keys
            if outcomes.get(key) not in ("ok", "in_doubt")
        ),
        *(
            f"{key} is ok but unpaid"
            for key, was in outcomes.items()
            if was == "ok" and key not in keys
        ),
        *(f"the approval of {run_id} was lost" for run_id in approved if run_id not in runs),
    ]


async def soak(kind, writes, processes, seed=0):
    context, chance = multiprocessing.get_context("forkserver"), random.Random(seed)
    context.set_forkserver_preload(
        ["quarterdeck.testing", "quarterdeck.stores.postgres", "tests.services"]
    )
    with tempfile.TemporaryDirectory() as folder:
        url, till = services.store_url(kind, folder), Path(folder, "till")
        till.touch()
        workers, approved, faults, counts = [], [], [], Counter()

        def start():
            workers.append(context.Process(target=work, args=(url, till), daemon=True))
            workers[-1].start()

        def kill(worker):
            if not worker.is_alive():
                faults.append(f"a process ended by itself, with {worker.exitcode}")
            worker.kill()
            worker.join()

        def kill_one():
            kill(workers.pop(chance.randrange(len(workers))))
            counts["kills"] += 1
            start()

        async with runtime_for(url, till) as runtime:
            try:
                for _ in range(processes):
                    start()
                next_kill, patience = 0, time.monotonic() + 120 + writes
                while (done := sum("day" in line for line in paid(till))) < writes and not faults:
                    if time.monotonic() > patience:
                        faults.append(f"it stalled after {done} writes")
                    if done > writes * (counts["freezes"] + 1) / (_FREEZES + 1):
                        more, late = await freeze_and_watch(runtime, till, kill_one)
                        approved, faults[:] = approved + more, faults + late
                        counts["freezes"] += 1
                    elif done > next_kill:
                        kill_one()
                        next_kill = done + chance.randrange(10)
                    await asyncio.sleep(chance.uniform(0, 0.05))
            finally:
                for worker in workers:
                    kill(worker)
            await resume_due(runtime)
            lines, ledger = paid(till), await runtime.writes()
            waiting = await runtime.pending(limit=10**6)
    return {
        "refunds": sum("day" in line for line in lines),
        **counts,
        "limits reached": len({item.args["day"] for item in waiting if item.allowances}),
        "in doubt": sum(write.outcome == "in_doubt" for write in ledger),
        "approved while frozen": len(approved),
        "faults": faults + audit(lines, ledger, approved),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--writes", type=int, default=1000)
    parser.add_argument("--processes", type=int, default=8)
    parser.add_argument("--stores", nargs="+", default=["sqlite", "postgres"])
    options, failed = parser.parse_args(), False
    for kind in options.stores:
        found = asyncio.run(soak(kind, options.writes, options.processes))
        print(kind, json.dumps(found), flush=True)
        failed |= bool(found["faults"])
    sys.exit(failed)


if __name__ == "__main__":
    main()
