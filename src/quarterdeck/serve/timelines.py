"""The route of a run's page."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from quarterdeck.core.limits import Limits
from quarterdeck.journal import views
from quarterdeck.journal.record import Record
from quarterdeck.journal.timeline import Timeline
from quarterdeck.serve import shapes
from quarterdeck.serve.refusals import JsonResponse
from quarterdeck.serve.runs import Reader, run_json
from quarterdeck.serve.service import Service
from quarterdeck.values.codec import Json, plain, shown


def timeline_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["console"])

    @router.get("/api/timelines/{run_id:path}", response_model=shapes.Timeline)
    async def read_timeline(
        token: Reader, run_id: str, after: Annotated[int, Query(ge=0)] = 0
    ) -> Response:
        """A run, with the rows of its timeline that changed after the event `after`."""
        await service.find(token, run_id)
        # The run is read last, so that it is at least as new as `seq`.
        events = await service.runtime.events(run_id)
        record = Record.load(run_id, events)
        timeline = Timeline(events)
        rows = [row for row in timeline.rows if row.changed > after]
        page = {
            "run": await run_json(service, token, run_id),
            "conversation": _conversation_json(record),
            "limit": _limit_json(record),
            "seq": len(events),
            "rows": [shapes.fields_json(row) for row in rows],
            "route": [stop._asdict() for stop in timeline.route],
        }
        return JsonResponse(page)

    return router


def _conversation_json(record: Record) -> Json:
    return {
        "messages": len(record.turns),
        "usage": shown(views.total_usage(record)),
        "known_cost": shown(views.total_spend(record).total.known_cost),
        "writes": [shown(write) for _, write in record.writes],
    }


def _limit_json(record: Record) -> Json:
    # Release 1 named the limit only in the reason.
    named = (n for n in Limits.model_fields if record.turn.reason.startswith(f"Stopped at {n}="))
    name = record.turn.ending and record.turn.ending.get("limit", next(named, None))
    if not name:
        return None
    return {"name": name, "value": plain(record.limits.get(name, getattr(Limits(), name)))}
