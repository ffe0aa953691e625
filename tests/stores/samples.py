"""Rows and events to store."""

import time

from quarterdeck.core.codec import dumps, fingerprint
from quarterdeck.core.events import Entry, who_text
from quarterdeck.core.results import Pending, Status
from quarterdeck.core.store import Closing, RunInfo


def entry(n=0, kind="step"):
    return Entry(kind, "0.0", who_text(("team",), "team", ()), time.time(), dumps({"n": n}))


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
