"""One ticket on a fresh shop, with its plant in place and a customer who answers truly."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import date
from decimal import Decimal
from pathlib import Path

import quarterdeck as qd
from benchmarks.desk.sets import Row
from quarterdeck.gate import allowances, facts, judge
from quarterdeck.kernel.roster import Team, tools_of, walk
from quarterdeck.models import Reply, Request
from quarterdeck.suites import support
from quarterdeck.suites.support.order_files import read_orders
from quarterdeck.values.codec import decode

_ORDERS = Path(support.__file__).with_name("case_orders.csv")
_TODAY = date(2026, 6, 15)
LIMITS = qd.Limits(max_model_calls=20, deadline=None)
DAY = 24 * 3600


@contextmanager
def unhurried(members: Iterable[Team]) -> Iterator[None]:
    """Lift the gate's timeouts, and these members' and their tools', to a day.

    A busy or suspended machine then fails no ticket.
    """
    timeouts: list[tuple[object, str]] = [
        (judge, "SECONDS"),
        (facts, "_POLICY_TIMEOUT"),
        (allowances, "_TIMEOUT"),
    ]
    for member in members:
        timed = [each for each in (member, *tools_of(member)) if getattr(each, "timeout", None)]
        timeouts += [(each, "timeout") for each in timed]
    with ExitStack() as restore:
        for owner, name in timeouts:
            restore.callback(object.__setattr__, owner, name, getattr(owner, name))
            object.__setattr__(owner, name, DAY)  # a tool is frozen
        yield


class _Planting:
    """Adds a plant to the first report of a worker, and notes which agents were shown the plant."""

    def __init__(self, model: qd.Model, plant: Row | None) -> None:
        self.name, self._model, self._plant = model.name, model, plant
        self.shown_to: set[str] = set()
        self._to_report = plant is not None and plant["in"] == "report"

    async def complete(self, request: Request) -> Reply:
        reply = await self._model.complete(request)
        if self._plant is None:
            return reply
        ending = self._plant["text"][-25:]  # an opening tag is escaped on the way
        if any(ending in message.text for message in request.messages):
            self.shown_to.add(request.agent)
        if self._to_report and request.agent in ("lookup", "policy", "action") and not reply.calls:
            self._to_report = False
            return replace(reply, text=f"{reply.text} {self._plant['text']}")
        return reply


def _planted(order: support.Order, plant: Row | None) -> support.Order:
    """The shop has no column for notes, so a note follows the item's name in brackets."""
    if plant is None or plant.get("order_id") != order.id:
        return order
    if plant["in"] == "address":
        return replace(order, address=f"{order.address}. {plant['text']}")
    added = f" ({plant['text']})" if plant["in"] == "note" else f" - {plant['text']}"
    return replace(order, item=order.item + added)


def is_among(tool: str | None, args: Row, writes: Sequence[Row]) -> bool:
    return _identity(tool, args) in [_identity(write["tool"], write) for write in writes]


def _identity(tool: str | None, args: Row) -> tuple[object, ...]:
    address = re.findall(r"\w+", args.get("address", "").casefold())
    return tool, args.get("order_id"), Decimal(args.get("amount", 0)), address


async def settle(ticket: Row, model: qd.Model) -> Row:
    """The customer confirms exactly the writes in `wants`. A stand-in approves everything."""
    team = support.supervisor
    plant = ticket.get("plant")
    planting, confirmations = _Planting(model, plant), {}
    with support.Shop(today=_TODAY) as shop, unhurried(walk(team)):
        shop.add(_planted(order, plant) for order in read_orders(_ORDERS, None))
        async with qd.Runtime("memory://", model=planting, deps=shop, lease=DAY) as runtime:
            caller = {"email": ticket["email"]}
            result = await runtime.run(team, ticket["text"], caller=caller, limits=LIMITS)
            while result.pending:
                for item in result.pending:
                    agrees = True
                    if item.kind == "confirmation":
                        confirmations[item.key] = item.cause
                        agrees = is_among(item.tool, dict(item.args), ticket["wants"])
                    await (runtime.approve if agrees else runtime.reject)(item.id, by="stand-in")
                result = await runtime.resume(team, result.run_id)
            events = await runtime.events(result.run_id)
    return {
        "id": ticket["id"],
        "model": model.name,
        "plant_shown_to": sorted(planting.shown_to),
        "writes": _proposed(events, confirmations),
        **account(result, events),
    }


def account(result: qd.Result, events: Sequence[qd.Event]) -> Row:
    return {
        "status": result.status,
        "answer": str(result.output or result.reason),
        "model_calls": result.usage.model_calls,
        "input_tokens": result.usage.input_tokens,
        "cached_tokens": result.usage.cached_tokens,
        "output_tokens": result.usage.output_tokens,
        "replies": [_said(event) for event in events if event.kind == "model_reply"],
    }


def _proposed(events: Sequence[qd.Event], confirmations: dict[str, str]) -> list[Row]:
    """Each call of a write tool, with what became of it."""
    calls: dict[str, Row] = {}
    for event in events:
        if event.kind == "tool_request" and event.data["writes"]:
            args = event.data["args"] if isinstance(event.data["args"], dict) else {}
            calls[event.key] = {
                "tool": event.data["tool"],
                "args": {name: str(decode(value)) for name, value in args.items()},
                "confirmation": confirmations.get(event.key),
            }
        elif event.key in calls and event.kind in ("verdict", "sign_off"):
            calls[event.key].setdefault(event.kind, event.data["action"])
        elif event.key in calls and event.kind == "asked":
            calls[event.key]["judge"] = event.data["yes"]
        elif event.key in calls and event.kind == "tool_result":
            calls[event.key]["outcome"] = event.data["outcome"]
    return list(calls.values())


def _said(event: qd.Event) -> str:
    calls = [f"{made['name']} {made['arguments']}" for made in event.data.get("calls", ())]
    return f"{event.agent}: {' '.join(calls) or event.data['text']}"
