"""The routes of runs, and of their events, files and timelines."""

import asyncio
import contextlib
import mimetypes
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event

from quarterdeck.core.callers import parse_caller
from quarterdeck.core.errors import NotFound, QuarterdeckError
from quarterdeck.core.limits import Limits
from quarterdeck.core.results import Status
from quarterdeck.journal import attachments, views
from quarterdeck.journal.record import Record
from quarterdeck.journal.timeline import Timeline
from quarterdeck.serve import shapes
from quarterdeck.serve.access import (
    AnyRole,
    Approver,
    Submitter,
    SubmitterOrApprover,
    authenticate,
)
from quarterdeck.serve.refusals import JsonResponse
from quarterdeck.serve.service import GOING, Accepted, Service, status_of
from quarterdeck.serve.tokens import Token
from quarterdeck.values.codec import Json, dumps, plain, shown

Key = Annotated[
    str | None, Header(alias="Idempotency-Key", description="Makes the request safe to resend.")
]

Seq = Annotated[int, Query(ge=0, le=2**31 - 1)]

_KEEP_ALIVE = 15.0  # seconds between comments in a stream that has no news
_CHECK_TOKEN = 1.0  # seconds between checks that a stream's token still stands


async def run_json(service: Service, token: Token, run_id: str) -> Json:
    info = await service.find(token, run_id)
    result = await service.result(info)
    setback = service.scheduler.setback(run_id) if token.reads_all_runs else None
    data = shapes.summary_json(info) | result.to_json()
    spent = {"tokens": result.usage.total_tokens, "cost": data["usage"]["cost"]}
    return data | spent | {"setback": setback}


def run_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/runs", tags=["runs"])

    async def accepted(token: Token, run: Accepted) -> Response:
        return JsonResponse(await run_json(service, token, run.run_id), 202 if run.is_new else 200)

    @router.post("", status_code=202, response_model=shapes.Run)
    async def submit(token: Submitter, body: shapes.NewRun, key: Key = None) -> Response:
        """Start a run. It is on disk before this answers. A repeated key gives 200.

        The same key with another input is 409. Keys belong to the token, and never expire. With
        `files`, `input` may be empty. A full queue is 429 with `Retry-After`, and stores nothing.
        """
        run = await service.submit(
            token, body.with_files(), caller=body.caller, key=key, history=body.history
        )
        return await accepted(token, run)

    @router.get("", response_model=shapes.RunPage)
    async def list_runs(
        token: AnyRole,
        status: Status | None = None,
        origin: str | None = None,
        search: Annotated[str | None, Query(max_length=200)] = None,
        caller: Annotated[list[str] | None, Query(description="NAME=VALUE, or JSON.")] = None,
        after: str | None = None,
        limit: Annotated[int, Query(ge=1, le=200)] = 50,
    ) -> Response:
        """Runs, newest first. A token that can only submit gets its own."""
        if after is not None:
            await service.find(token, after)
        filters: dict[str, Any] = {
            "status": status,
            "origin": origin if token.reads_all_runs else token.name,
            "search": search,
            "caller": parse_caller(caller),
        }
        found = await service.runs(**filters, after=after, limit=limit + 1)
        total = await service.count_runs(**filters) if after is None else None
        last = found[limit - 1].run_id if len(found) > limit else None
        page = list(map(shapes.summary_json, found[:limit]))
        return JsonResponse({"runs": page, "next": last, "total": total})

    @router.post("/{run_id:path}/messages", status_code=202, response_model=shapes.Run)
    async def follow_up(
        token: Submitter, run_id: str, body: shapes.FollowUp, key: Key = None
    ) -> Response:
        """Continue a conversation, once its last message is finished or only waits.

        A message to a paused run is 409 without `while_waiting`, and one to a working run always
        is.
        """
        run = await service.follow_up(
            token, run_id, body.with_files(), key=key, while_waiting=body.while_waiting
        )
        return await accepted(token, run)

    @router.post("/{run_id:path}/cancel", response_model=shapes.Run)
    async def cancel(token: SubmitterOrApprover, run_id: str) -> Response:
        """Stop a run for good. One that is running may take a moment more."""
        await service.cancel(token, run_id)
        return JsonResponse(await run_json(service, token, run_id))

    @router.post("/{run_id:path}/resume", status_code=202, response_model=shapes.Run)
    async def resume(
        token: Approver,
        run_id: str,
        body: shapes.Resumption | None = None,
    ) -> Response:
        """Try a failed, blocked or exhausted run again."""
        await service.resume(token, run_id, Limits(**body.limits) if body else None)
        return await accepted(token, Accepted(run_id, True))

    @router.get("/{run_id:path}", response_model=shapes.Run)
    async def read_run(token: AnyRole, run_id: str) -> Response:
        """How a run stands."""
        return JsonResponse(await run_json(service, token, run_id))

    return router


def stream_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/runs", tags=["runs"])

    @router.get(
        "/{run_id:path}/events",
        response_class=StreamingResponse,
        responses={200: {"content": {"text/event-stream": {}}}, 204: {"description": "No more"}},
    )
    async def events(
        token: AnyRole,
        request: Request,
        run_id: str,
        last_event_id: Annotated[int | None, Header(ge=0, le=2**31 - 1)] = None,
        after: Seq = 0,
        stay: Annotated[bool, Query(description="Stay open when the run ends or pauses.")] = False,
    ) -> Response:
        """Server-sent events, until the run ends or pauses. The last, `end`, holds the run.

        An event's `id` is its `seq`. A model's live text has `seq` 0 and no id, is not replayed,
        and comes only from runs in this process. Events give a file's `digest`, never its bytes.
        """
        info = await service.find(token, run_id)
        if last_event_id is not None:
            after = last_event_id
            at_rest = status_of(info) not in GOING
            if (
                at_rest
                and not stay
                and not await service.runtime.events(run_id, after=after, limit=1)
            ):
                return Response(status_code=204)  # tells an EventSource to stop reconnecting
        # A route that yields could not answer 204, and would buffer several events a reader.
        stream = frames(token, request, run_id, after, stay)
        return EventSourceResponse(stream, headers={"X-Accel-Buffering": "no"})

    async def frames(
        token: Token, request: Request, run_id: str, after: int, stay: bool
    ) -> AsyncIterator[bytes]:
        yield format_sse_event(retry=1000)
        sent = checked = time.monotonic()
        # On an error the stream just closes. The client reconnects, and is told why then.
        with contextlib.suppress(QuarterdeckError):
            while True:
                async with contextlib.aclosing(service.follow(run_id, after, stay=stay)) as news:
                    async for event in news:
                        if (now := time.monotonic()) - checked > _CHECK_TOKEN:
                            authenticate(request, service.tokens)
                            checked = now
                        if event is not None:
                            after = event.seq or after
                            sent = now
                            name = str(event.seq) if event.seq else None
                            yield format_sse_event(data_str=dumps(event.to_json()), id=name)
                        elif now - sent > _KEEP_ALIVE:
                            sent = now
                            yield KEEPALIVE_COMMENT
                if service.scheduler.feed.closed:
                    return
                run = await run_json(service, token, run_id)
                moved_on = await service.runtime.events(run_id, after=after, limit=1)
                if not moved_on and run["status"] not in GOING:
                    yield format_sse_event(event="end", data_str=dumps(run))
                    return
                await asyncio.sleep(0.05)

    return router


def attachment_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/files", tags=["runs"])

    @router.get("/{digest}", response_class=Response)
    async def download_file(token: AnyRole, digest: str, run_id: str) -> Response:
        """A file of this run, as a download. A browser never opens it as a page of this site."""
        await service.find(token, run_id)
        try:
            file = attachments.file(await service.record(run_id), digest)
        except KeyError:
            raise NotFound(f"Run '{run_id}' has no file with that digest.") from None
        name = file.digest[:12] + (mimetypes.guess_extension(file.media_type) or "")
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return Response(file.data, media_type=file.media_type, headers=headers)

    return router


def timeline_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["console"])

    @router.get("/api/timelines/{run_id:path}", response_model=shapes.Timeline)
    async def read_timeline(
        token: AnyRole, run_id: str, after: Annotated[int, Query(ge=0)] = 0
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
        "writes": [shown(call.write) for call in record.writes],
    }


def _limit_json(record: Record) -> Json:
    name = record.turn.ending and record.turn.ending.get("limit")
    if not name:
        return None
    return {"name": name, "value": plain(record.limits.get(name, getattr(Limits(), name)))}
