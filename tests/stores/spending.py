"""Conversations that span days, and a count of their spend that shares no code with the store's."""

import time
from collections import Counter
from contextlib import contextmanager
from decimal import Decimal
from unittest import mock

import pytest

import quarterdeck as qd
from quarterdeck.errors import StoreError
from quarterdeck.models import Price
from quarterdeck.testing import ScriptedModel

DAY = 86400
_PRICED = ScriptedModel({"desk": lambda _: "Noted."}, price=Price(Decimal(300), Decimal(1500)))
team = qd.Agent("desk", "Answer.", model=_PRICED)
unpriced = qd.Agent("desk", "Answer.", model=ScriptedModel({"desk": lambda _: "Noted."}))


@contextmanager
def days_ago(days):
    with mock.patch("time.time", lambda now=time.time: now() - days * DAY):
        yield


async def converse(runtime):
    """Ann writes on three days, Joann is once answered with no price, and Eve's reply is lost."""
    with days_ago(9):
        await runtime.run(team, "Hello", run_id="long", caller={"email": "ann@example.com"})
        await runtime.run(team, "Hi", run_id="mixed", caller={"email": "joann@example.com"})
    with days_ago(5):
        await runtime.follow_up(team, "long", "It is about the Walnut\nshelf.")
        await runtime.follow_up(team, "long", "Are you there?")
        await runtime.follow_up(unpriced, "mixed", "Hi again")
    with days_ago(3), _no_ending_is_stored(runtime.store), pytest.raises(StoreError):
        await runtime.run(team, "So " * 100 + "teapot", run_id="lost", caller="Eve")
    await runtime.resume(team, "lost")
    await runtime.follow_up(team, "long", "Thanks")


def _no_ending_is_stored(store):
    async def release(lease, entries, closing, real=store.release):
        await real(lease, (), type(closing)(qd.Status.QUEUED))
        raise StoreError("the disk is full")

    return mock.patch.object(store, "release", release)


async def charges(runtime):
    """The run, time, tokens and cost (or None) of each model call in the journals."""
    found = []
    for run in await runtime.runs():
        asked = {}
        for event in await runtime.events(run.run_id):
            data = event.data
            if event.kind == "model_request":
                asked[event.key] = event
            elif event.kind in ("model_reply", "model_error"):
                del asked[event.key]
                tokens = data["input_tokens"] + data["output_tokens"]
                found.append((run.run_id, event.time, tokens, data.get("cost")))
            while event.kind in ("resumed", "ending") and asked:
                _, lost = asked.popitem()
                tokens = lost.data["input_estimate"] + lost.data["max_output_tokens"]
                found.append((run.run_id, lost.time, tokens, lost.data.get("max_cost")))
    return found


def summed(found, group):
    """Each figure that is not zero, by its group and its name."""
    sums = Counter()
    for run_id, at, tokens, cost in found:
        key = group(run_id, at)
        sums[key, "tokens"] += tokens
        sums[key, "cost"] += Decimal(cost or 0)
        sums[key, "unpriced"] += cost is None
    return +sums


async def check_totals(runtime):
    """The runs' rows, and each hour of the chart, are what the journals add up to."""
    found = await charges(runtime)
    assert found
    runs = await runtime.runs()
    by_run = Counter()
    for run in runs:
        by_run[run.run_id, "tokens"] = run.total_tokens
        by_run[run.run_id, "cost"] = run.total_cost or 0
        by_run[run.run_id, "unpriced"] = run.unpriced_calls
    assert +by_run == summed(found, lambda run_id, _: run_id)
    by_hour = Counter()
    for name in {run.team for run in runs}:
        for step in await runtime.store.activity(name, 0, 3600):
            by_hour[step.start, "tokens"] += step.tokens
            by_hour[step.start, "cost"] += step.cost
            by_hour[step.start, "unpriced"] += step.unpriced_calls
    assert +by_hour == summed(found, lambda _, at: at // 3600 * 3600)
