"""The console's files, and the overviews and reports that only it shows."""

from __future__ import annotations

import asyncio
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path
from statistics import median
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from quarterdeck.core.errors import NotFound, QuarterdeckError, UsageError, needs_extra
from quarterdeck.core.results import Status
from quarterdeck.core.store import Activity, RunQuery, Standing
from quarterdeck.serve.access import AnyToken, Overseer
from quarterdeck.serve.refusals import JsonResponse
from quarterdeck.serve.service import Service
from quarterdeck.serve.shapes import summary_json
from quarterdeck.values.codec import Json, shown

_FOLDER = Path(__file__).with_name("console")
_CONSOLE_FILES = {file.relative_to(_FOLDER).as_posix(): file for file in _FOLDER.rglob("*.*")}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}

# The overview counts, charts and lists this many runs.
_COUNTED = 1000
_CHARTED = 60
_LISTED = 8
_MOST_STEPS = 1000
_STANDINGS: tuple[Standing, ...] = (*Status, "frozen")

# A report has its own inline script, so it is given an origin that can reach nothing of ours.
_REPORT_POLICY = (
    "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
)

_DRAWING = threading.Lock()  # matplotlib is not thread-safe


def page_routes(service: Service, reports: Reports) -> APIRouter:
    router = APIRouter(tags=["console"])

    @router.get("/", include_in_schema=False)
    async def index() -> Response:
        return await console_file("index.html")

    @router.get("/console/{name:path}", include_in_schema=False)
    async def console_file(name: str) -> Response:
        if (file := _CONSOLE_FILES.get(name)) is None:
            raise NotFound("The console has no such file.")
        return Response(file.read_bytes(), media_type=_TYPES.get(file.suffix, "image/svg+xml"))

    @router.get("/api/me")
    async def me(token: AnyToken, request: Request) -> Response:
        """This token's name and roles, and the team that is served."""
        oversees_writes = token.is_staff or "freeze" in token.roles
        about: Json = {
            **asdict(token),
            "csrf": getattr(request.state, "csrf", None),  # for someone who has no session
            "team": service.team.name,
            "takes_runs": service.takes_runs,
            "write_tools": service.write_tools if oversees_writes else [],
            "ticket_box": service.ticket_box,
        }
        return JsonResponse(shown(about))

    @router.get("/api/overview")
    async def overview(token: Overseer) -> Response:
        """How all runs stand, and what the latest 1,000 have spent.

        `cost` leaves out the `unpriced_calls`, and `median_cost` leaves out their runs.
        """
        # The list of runs makes these very counts, so a figure is the length of its list.
        counts = {n: await service.count_runs(token, RunQuery(standing=n)) for n in _STANDINGS}
        standings = {str(name): count for name, count in counts.items() if count}
        return JsonResponse({"standings": standings, **await _overview_json(service)})

    @router.get("/api/activity")
    async def activity(
        _: Overseer,
        since: Annotated[float, Query(ge=0, le=1e10)],
        step: Annotated[float, Query(ge=1, le=1e9)] = 3600,
    ) -> Response:
        """Runs, spend and writes in each `step` seconds from `since` until now.

        Spend counts in the minute of its model call, once its run has next ended or paused.
        """
        return JsonResponse(await _steps_json(service, since, step))

    @router.get("/api/reports")
    async def list_reports(_: Overseer) -> Response:
        """The comparisons in the server's reports folder."""
        found = await asyncio.to_thread(reports.summaries)
        return JsonResponse({"reports": found, "configured": reports.folder is not None})

    @router.get("/api/reports/{name:path}", response_class=Response)
    async def read_report(_: Overseer, name: str) -> Response:
        """One comparison, as a web page."""
        page = await asyncio.to_thread(reports.page, name)
        return Response(page, 200, {"Content-Security-Policy": _REPORT_POLICY}, "text/html")

    return router


async def _overview_json(service: Service) -> Json:
    runs = await service.runs(None, RunQuery(limit=_COUNTED))
    completed = [run for run in runs if run.status is Status.COMPLETED]
    spenders = [run for run in runs if run.total_tokens]
    known = [run.total_cost for run in spenders if run.total_cost is not None]
    costs = [run.total_cost or Decimal(0) for run in completed if not run.unpriced_calls]
    dearest = sorted(spenders, key=lambda run: (run.total_cost or 0, run.total_tokens))
    return {
        "runs": len(runs),
        "since": runs[-1].created_at if runs else None,
        "tokens": sum(run.total_tokens for run in runs),
        "cost": str(sum(known)) if known else None,
        "unpriced_calls": sum(run.unpriced_calls for run in runs),
        "median_tokens": median(run.total_tokens for run in completed) if completed else None,
        "median_cost": str(median(costs)) if known and costs else None,
        "latest": [summary_json(run) for run in spenders[:_CHARTED]],
        "dearest": [summary_json(run) for run in reversed(dearest[-_LISTED:])],
        "escalations": [summary_json(run) for run in runs if run.status.stopped][:_LISTED],
    }


async def _steps_json(service: Service, since: float, step: float) -> Json:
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


class Reports:
    """Comparison results under one folder. The methods block, so call them on a thread."""

    def __init__(self, folder: Path | None) -> None:
        if folder is not None and not folder.is_dir():
            raise UsageError(f"{folder} is not a folder. Give the one that holds your results.")
        self.folder = folder and folder.resolve()
        self._summaries: dict[Path, tuple[float, Json]] = {}

    def summaries(self) -> list[Json]:
        """Newest first."""
        found = [{"name": name, **self._summary(path)} for name, path in self._folders().items()]
        return sorted(found, key=lambda summary: summary["updated_at"], reverse=True)

    def page(self, name: str) -> bytes:
        """Drawn from the trials as they are now, so it is never stale."""
        path = self._folders().get(name)
        if path is None:
            raise NotFound(f"There is no report named {name!r:.220}.")
        with needs_extra("compare", "A comparison report"):
            from quarterdeck.compare.analysis import analyse
            from quarterdeck.compare.report.page import write_page
            from quarterdeck.compare.results import read_results

        with _DRAWING, tempfile.TemporaryDirectory() as scratch:
            write_page(page := Path(scratch, "report.html"), analyse(read_results(path)))
            return page.read_bytes()

    def _folders(self) -> dict[str, Path]:
        root = self.folder
        if root is None:
            return {}
        patterns = ("trials.jsonl", "*/trials.jsonl", "*/*/trials.jsonl")
        found = (file.parent for pattern in patterns for file in root.glob(pattern))
        return {(root.name if p == root else p.relative_to(root).as_posix()): p for p in found}

    def _summary(self, path: Path) -> Json:
        changed = max(file.stat().st_mtime for file in path.glob("*.json*"))
        if self._summaries.get(path, (None,))[0] != changed:
            self._summaries[path] = (changed, {"updated_at": changed, **_read_summary(path)})
        return self._summaries[path][1]


def _read_summary(path: Path) -> Json:
    try:
        with needs_extra("compare", "A comparison report"):
            from quarterdeck.compare.analysis import analyse
            from quarterdeck.compare.results import read_results

        analysis = analyse(read_results(path))
    except QuarterdeckError as error:
        return {"problem": str(error)}
    manifest = analysis.results.manifest
    return {
        "statement": analysis.decision.statement,
        "candidates": list(analysis.topologies),
        "trials": len(analysis.results.trials),
        "suite": manifest and manifest.suite.name,
        "models": list(manifest.model.pinned) if manifest else [],
    }
