"""How a team's latest runs ended, and what they spent."""

from __future__ import annotations

from collections import Counter
from statistics import median

from quarterdeck.core.codec import Json
from quarterdeck.core.results import Status
from quarterdeck.serve.service import Service, status_of
from quarterdeck.serve.shapes import summary_json

_COUNTED, _CHARTED, _LISTED = 1000, 60, 8


async def overview_json(service: Service) -> Json:
    runs = await service.runtime.runs(team=service.team.name, limit=_COUNTED)
    completed = [run for run in runs if run.status is Status.COMPLETED]
    spenders = [run for run in runs if run.tokens]
    costs = [run.cost for run in completed if run.cost is not None]
    is_priced = bool(spenders) and all(run.cost is not None for run in spenders)
    dearest = sorted(spenders, key=lambda run: (is_priced and run.cost) or 0, reverse=True)
    if not is_priced:
        dearest.sort(key=lambda run: run.tokens, reverse=True)
    return {
        "runs": len(runs),
        "since": runs[-1].created_at if runs else None,
        "statuses": dict(Counter(status_of(run).value for run in runs)),
        "tokens": sum(run.tokens for run in runs),
        "cost": str(sum(run.cost or 0 for run in spenders)) if is_priced else None,
        "median_tokens": median(run.tokens for run in completed) if completed else None,
        "median_cost": str(median(costs)) if is_priced and costs else None,
        "latest": [summary_json(run) for run in spenders[:_CHARTED]],
        "dearest": [summary_json(run) for run in dearest[:_LISTED]],
        "escalations": [summary_json(run) for run in runs if run.status.stopped][:_LISTED],
    }
