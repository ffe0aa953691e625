"""What the soaks run: one scripted ticket in every topology, a bank's ledger, and its audit.

The ledger is a file outside the store. Each ticket must leave exactly the payments in `OWED` there.
The journal fixtures hold paused runs of these teams, so their shapes and script must not change.
"""

import asyncio
import json
import os
import time
from collections import Counter, defaultdict
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import TypedDict

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call, delegate, hand_off, sign_off

OWED = {"small", "voucher", "large"}  # "huge" is asked for too, and a person rejects it
NEEDS_APPROVAL = {"large", "huge"}
_BANK_SECONDS = 0.002
_CENTURY = 3.2e9
_ONE_ORDER = ["order", "caller"]  # every customer has orders of the same four names


class Ledger:
    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def add(self, what, run_id, **details):
        line = json.dumps({"what": what, "run": run_id, **details}) + "\n"
        with self.path.open("ab", buffering=0) as file:  # one write, so whole or not at all
            file.write(line.encode())

    def lines(self, containing=""):
        whole = self.path.read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole if containing in line]


def over_100(amount: Decimal) -> qd.Verdict:
    return qd.allow() if amount <= 100 else qd.ask("over 100")


@qd.read_tool
async def find_order(order: str) -> str:
    """Find an order."""
    return f"Order {order} was delivered."


@qd.write_tool(policy=over_100, subject=_ONE_ORDER, approval_ttl=_CENTURY)
def refund(ctx: qd.Context, order: str, amount: Decimal) -> str:
    """Refund an order. The bank pays each time that it is asked."""
    ctx.deps.add("asking", ctx.run_id, order=order)
    time.sleep(_BANK_SECONDS)
    ctx.deps.add("refunded", ctx.run_id, order=order, key=ctx.idempotency_key)
    time.sleep(_BANK_SECONDS)
    return "Refunded."


@qd.write_tool(policy=over_100, subject=_ONE_ORDER, idempotent=True)
async def credit(ctx: qd.Context, order: str, amount: Decimal) -> str:
    """Give store credit. The bank pays once for each key."""
    ctx.deps.add("asking", ctx.run_id, order=order)
    await asyncio.sleep(_BANK_SECONDS)
    ctx.deps.add("credited", ctx.run_id, order=order, key=ctx.idempotency_key)
    await asyncio.sleep(_BANK_SECONDS)
    return "Credited."


def customer_of(run_id):
    """Each ticket has a caller of its own, so that no ticket repeats another's writes."""
    return {"email": f"{run_id}@example.com"}


def is_plain(run_id):
    """A plain ticket is one small refund, and no person is asked."""
    return run_id.endswith("-plain")


def scripted(delay=0.0):
    small = call("refund", order="small", amount=40)
    big = [call("refund", order="large", amount=500), call("refund", order="huge", amount=900)]
    writes = [small, call("credit", order="voucher", amount=10), big, small]

    def act(request):
        return [*([small] if is_plain(request.run_id) else writes), "Settled."][request.index]

    def supervise(request):
        if any(tool.name == "sign_off" for tool in request.tools):
            return sign_off(True)
        steps = [delegate("lookup", "Find it."), delegate("action", "Settle it."), "Settled."]
        return steps[sum(message.role == "assistant" for message in request.messages)]

    script = {
        "supervisor": supervise,
        "triage": [call("find_order", order="small"), hand_off("action")],
        "lookup": [call("find_order", order="small"), "It was delivered."],
        "action": act,
    }
    return ScriptedModel(script, delay=delay, keep_requests=False)


class State(TypedDict, total=False):
    ticket: str
    order: str
    note: str


async def look(run: qd.Run, state: State) -> dict:
    return {"order": await run.call(find_order, order="small")}


async def date(run: qd.Run, state: State) -> dict:
    return {"note": str(await run.now())}


class Parallel:
    """A custom topology with no model, whose writes are parallel branches."""

    name, agents, tools = "parallel", (), (refund, credit)

    async def lead(self, run, input):
        async def pay(tool, order, amount):
            with suppress(qd.ToolFailed):
                await run.call(tool, order=order, amount=amount)

        await run.gather(
            pay(refund, "small", 40),
            pay(credit, "voucher", 10),
            pay(refund, "large", 500),
            pay(refund, "huge", 900),
        )
        return "Settled."


lookup = qd.Agent("lookup", "Find the order.", tools=[find_order])
action = qd.Agent("action", "Settle the ticket.", tools=[refund, credit])
supervisor = qd.Supervisor([lookup, action])
TEAMS = {
    "agent": action,
    "supervisor": supervisor,
    "handoffs": qd.Handoffs([qd.Agent("triage", "Route.", tools=[find_order]), action]),
    "graph": qd.Graph(
        State,
        nodes={"look": look, "date": date, "action": action},
        start=["look", "date"],
        edges={"look": "action", "date": "action", "action": qd.END},
        input="ticket",
        tools=[find_order],
    ),
    "build_team": qd.build_team(
        lambda state: next((key for key in ("lookup", "action") if key not in state), "FINISH"),
        {"lookup": lookup, "action": action},
    ),
    "custom": Parallel(),
}
TICKET = {"ticket": "Please settle my orders."}

# What `quarterdeck worker benchmarks.soaks.desk:supervisor` runs with.
model = scripted(float(os.environ.get("SOAK_DELAY", 0)))


def deps():
    return Ledger(os.environ["SOAK_LEDGER"])


async def decide(runtime, ledger, item, careless=False):
    """Play the person. A `careless` one says that no write in doubt happened, without looking."""
    if item.kind == "in_doubt":
        happened = not careless and bool(ledger.lines(item.idempotency_key))
        ledger.add("resolved", item.run_id, happened=happened)
        await runtime.resolve(item.id, happened=happened, result="Refunded.", by="operator")
    elif item.args["order"] in OWED and not _repeats_its_own_ticket(item):
        ledger.add("approved", item.run_id, order=item.args["order"])
        await runtime.approve(item.id, by="operator")
    else:
        await runtime.reject(item.id, by="operator", reason="not owed")


def _repeats_its_own_ticket(item):
    return any(each.run_id == item.run_id and each.outcome == "ok" for each in item.earlier)


def audit(ledger, statuses):
    """What went wrong, given each submitted run's final status, or None if it is not stored."""
    faults, approved, keys, paid = [], set(), set(), defaultdict(Counter)
    for line in ledger.lines():
        run_id, order = line["run"], line.get("order")
        if line["what"] == "approved":
            approved.add((run_id, order))
        elif line["what"] == "refunded" or (line["what"] == "credited" and line["key"] not in keys):
            keys.add(line["key"])
            paid[run_id][order] += 1
            if order in NEEDS_APPROVAL and (run_id, order) not in approved:
                faults.append(f"{run_id}: '{order}' was paid without approval")
    for run_id, status in statuses.items():
        owed = {"small"} if is_plain(run_id) else OWED
        if status != "completed":
            faults.append(f"{run_id}: the run is {status or 'lost'}")
        faults += [f"{run_id}: '{o}' was paid {n} times" for o, n in paid[run_id].items() if n > 1]
        faults += [f"{run_id}: '{o}' was never paid" for o in sorted(owed - set(paid[run_id]))]
    return faults


async def statuses_of(runtime, run_ids):
    stored = {run.run_id: run.status for run in await runtime.runs(limit=10**6)}
    return {run_id: stored.get(run_id) for run_id in run_ids}
