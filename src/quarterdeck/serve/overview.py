"""How a team's latest runs ended, and what it has written and spent over time."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from statistics import median

from quarterdeck.core.errors import UsageError
from quarterdeck.core.results import Status
from quarterdeck.core.store import Activity
from quarterdeck.serve.service import Service, status_of
from quarterdeck.serve.shapes import summary_json
from quarterdeck.values.codec import Json

_COUNTED, _CHARTED, _LISTED = 1000, 60, 8
_MOST_STEPS = 1000


async def overview_json(service: Service) -> Json:
    runs = await service.runs(limit=_COUNTED)
    completed = [run for run in runs if run.status is Status.COMPLETED]
    spenders = [run for run in runs if run.total_tokens]
    known = [run.total_cost for run in spenders if run.total_cost is not None]
    costs = [run.total_cost for run in completed if run.total_cost is not None]
    dearest = sorted(spenders, key=lambda run: (run.total_cost or 0, run.total_tokens))
    return {
        "runs": len(runs),
        "since": runs[-1].created_at if runs else None,
        "statuses": dict(Counter(status_of(run).value for run in runs)),
        "tokens": sum(run.total_tokens for run in runs),
        "cost": str(sum(known)) if known else None,
        "unpriced": len(spenders) - len(known),
        "median_tokens": median(run.total_tokens for run in completed) if completed else None,
        "median_cost": str(median(costs)) if known and costs else None,
        "latest": [summary_json(run) for run in spenders[:_CHARTED]],
        "dearest": [summary_json(run) for run in reversed(dearest[-_LISTED:])],
        "escalations": [summary_json(run) for run in runs if run.status.stopped][:_LISTED],
    }


async def activity_json(service: Service, since: float, step: float) -> Json:
    steps = int((time.time() - since) // step) + 1
    if steps > _MOST_STEPS:
        raise UsageError(
            f"That is {steps:,} steps, and the most is {_MOST_STEPS:,}. Use a longer step."
        )
    by_number: defaultdict[int, list[Activity]] = defaultdict(list)
    for name in service.names:
        for each in await service.runtime.store.activity(name, since, step):
            by_number[round((each.start - since) / step)].append(each)
    last = max(steps - 1, *by_number, 0)
    buckets = [_sum(since + n * step, by_number[n]) for n in range(last + 1)]
    total = _sum(since, buckets)
    return {"buckets": list(map(_activity_json, buckets)), "total": _activity_json(total)}


def _sum(start: float, parts: Sequence[Activity]) -> Activity:
    _, *columns = zip(Activity(start), *parts, strict=True)
    return Activity._make([start, *map(sum, columns)])


def _activity_json(activity: Activity) -> Json:
    return activity._asdict() | {"cost": f"{Decimal(activity.cost):f}"}
