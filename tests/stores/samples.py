"""Rows and events to store."""

import time

import quarterdeck as qd
from quarterdeck.core.events import Entry, who_text
from quarterdeck.core.results import Pending, Status
from quarterdeck.core.store import Closing, RunInfo
from quarterdeck.values.codec import dumps, fingerprint
from tests.till import pay, script


def entry(n=0, kind="step"):
    return Entry(kind, "0.0", who_text(("team",), "team", ()), time.time(), dumps({"n": n}))


def intent(key="k", subjects=(), turns=()):
    data = {"n": 1, "tool": "refund", "args": {}, "idempotency_key": key, "approvers": []}
    data |= {"subjects": subjects, "turns": turns}
    return entry(kind="intent")._replace(data=dumps(data))


def result(outcome="ok"):
    return entry(kind="tool_result")._replace(data=dumps({"n": 2, "outcome": outcome}))


def item(item_id, run_id="r", **more):
    return Pending(item_id, "approval", run_id, "why", tool="refund", **more)


async def held(store, run_id="r", seconds=60, team="team", holder="a", **more):
    run = RunInfo(run_id, team, Status.RUNNING, holder=holder, **more)
    return await store.create(run, entry(), seconds)


async def for_caller(store, run_id, caller):
    run = RunInfo(run_id, "team", Status.RUNNING, caller=fingerprint(caller), holder="a")
    return await store.create(run, entry()._replace(data=dumps({"n": 0, "caller": caller})), 60)


async def ended(store, run_id="r", status=Status.COMPLETED, opened=(), wake_at=None, **more):
    lease = await held(store, run_id, **more)
    await store.release(lease, [entry(1)], Closing(status, opened=opened, wake_at=wake_at))


async def paused(store, *items, run_id="r", **more):
    await ended(store, run_id, Status.PAUSED, items, **more)


async def numbers(store, run_id="r"):
    events = await store.events(run_id)
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    return [event.data["n"] for event in events]


def paying(store="memory://"):
    """A runtime whose model refunds the amount that is a run's input."""
    return qd.Runtime(store, model=script(lambda request: pay(request.messages[0].text), "Done."))


async def decide(store, item_id, event):
    seen = await store.item(item_id)
    assert await store.change_item(seen, seen, event, closes=True)
