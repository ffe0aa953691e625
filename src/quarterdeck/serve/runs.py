"""The routes of runs, and of their events, files and timelines."""

import asyncio
import contextlib
import mimetypes
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event

from quarterdeck.core.callers import parse_caller, wanted_fields
from quarterdeck.core.errors import NotFound, QuarterdeckError
from quarterdeck.core.limits import Limits
from quarterdeck.core.results import Status
from quarterdeck.core.store import RunInfo, RunQuery, Standing
from quarterdeck.journal import attachments, words
from quarterdeck.journal.record import Record
from quarterdeck.serve import shapes
from quarterdeck.serve.access import (
    AnyRole,
    Approver,
    Submitter,
    SubmitterOrApprover,
)
from quarterdeck.serve.refusals import JsonResponse
from quarterdeck.serve.service import GOING, Accepted, Service, status_of
from quarterdeck.serve.tokens import Token
from quarterdeck.serve.views import view_for
from quarterdeck.values.codec import Json, dumps

Key = Annotated[
    str | None, Header(alias="Idempotency-Key", description="Makes the request safe to resend.")
]

Seq = Annotated[int, Query(ge=0, le=2**31 - 1)]

_RUN = shapes.Run | shapes.OwnRun
_KEEP_ALIVE = 15.0  # seconds between comments in a stream that has no news
_CHECK_TOKEN = 1.0  # seconds between checks that a stream's token still stands


async def run_json(service: Service, token: Token, run_id: str) -> Json:
    info = await service.find(token, run_id)
    result = await service.result(info)
    return view_for(token).run(info, result, service.setback(info))


async def _standing(service: Service, run: RunInfo) -> Standing:
    """As `RunQuery.standing` has it."""
    status = status_of(run)
    if status is not Status.PAUSED or not run.frozen:
        return status
    items = await service.runtime.pending(run.run_id)
    waits_for_a_person = any(item.kind not in words.ITEM_KINDS for item in items)
    return status if waits_for_a_person else "frozen"


def run_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/runs", tags=["runs"])

    async def accepted(token: Token, run: Accepted) -> Response:
        return JsonResponse(await run_json(service, token, run.run_id), 202 if run.is_new else 200)

    @router.post("", status_code=202, response_model=_RUN)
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
        standing: Standing | None = None,
        origin: str | None = None,
        search: Annotated[str | None, Query(max_length=200)] = None,
        caller: Annotated[list[str] | None, Query(description="VALUE, NAME=VALUE or JSON")] = None,
        after: str | None = None,
        limit: Annotated[int, Query(ge=1, le=200)] = 50,
    ) -> Response:
        """Runs, newest first. A token that can only submit gets its own."""
        if after is not None:
            await service.find(token, after)
        fields = wanted_fields(parse_caller(caller))
        query = RunQuery(
            status=status,
            standing=standing,
            origin=origin,
            search=search,
            fields=fields,
            after=after,
            limit=limit + 1,
        )
        found = await service.runs(token, query)
        total = await service.count_runs(token, query) if after is None else None
        last = found[limit - 1].run_id if len(found) > limit else None
        view = view_for(token)
        page = [
            view.summary(run) | {"standing": await _standing(service, run)} for run in found[:limit]
        ]
        return JsonResponse({"runs": page, "next": last, "total": total})

    @router.post("/{run_id:path}/messages", status_code=202, response_model=_RUN)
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

    @router.post("/{run_id:path}/cancel", response_model=_RUN)
    async def cancel(token: SubmitterOrApprover, run_id: str) -> Response:
        """Stop a run for good. One that is running may take a moment more."""
        await service.cancel(token, run_id)
        return JsonResponse(await run_json(service, token, run_id))

    @router.post("/{run_id:path}/resume", status_code=202, response_model=_RUN)
    async def resume(
        token: Approver,
        run_id: str,
        body: shapes.Resumption | None = None,
    ) -> Response:
        """Try a failed, blocked or exhausted run again."""
        await service.resume(token, run_id, Limits(**body.limits) if body else None)
        return await accepted(token, Accepted(run_id, True))

    @router.get("/{run_id:path}", response_model=_RUN)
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

        A token that only submits gets the kinds `message`, `pending` and `ending`, and the live
        text that is addressed to the user.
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
        view = view_for(token)
        sent = checked = time.monotonic()
        last_id = after
        # On an error the stream just closes. The client reconnects, and is told why then.
        with contextlib.suppress(QuarterdeckError):
            while True:
                async with contextlib.aclosing(service.follow(run_id, after, stay=stay)) as news:
                    async for event in news:
                        if (now := time.monotonic()) - checked > _CHECK_TOKEN:
                            await service.people.check_again(request)
                            checked = now
                        if event is not None:
                            after = event.seq or after
                        if event is not None and (data := view.event(event)):
                            sent = now
                            last_id = event.seq or last_id
                            name = str(event.seq) if event.seq else None
                            yield format_sse_event(data_str=dumps(data), id=name)
                        elif now - sent > _KEEP_ALIVE:
                            sent = now
                            yield KEEPALIVE_COMMENT
                if service.scheduler.feed.closed:
                    return
                run = await run_json(service, token, run_id)
                moved_on = await service.runtime.events(run_id, after=after, limit=1)
                if not moved_on and run["status"] not in GOING:
                    # A client that was not shown the last events must not come back for them.
                    name = str(after) if after > last_id else None
                    yield format_sse_event(event="end", data_str=dumps(run), id=name)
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

    @router.get("/api/timelines/{run_id:path}", response_model=shapes.Timeline | shapes.OwnTimeline)
    async def read_timeline(
        token: AnyRole, run_id: str, after: Annotated[int, Query(ge=0)] = 0
    ) -> Response:
        """A run, with the rows of its timeline that changed after the event `after`."""
        await service.find(token, run_id)
        # The run is read last, so that it is at least as new as `seq`.
        events = await service.runtime.events(run_id)
        page = view_for(token).timeline(Record.load(run_id, events), events, after)
        if token.is_staff:
            page["ledger"] = [w.to_json() for w in await service.runtime.writes(run_id=run_id)]
            items = await service.runtime.pending(run_id)
            page["reported"] = [shapes.pending_json(i) for i in items if i.kind in words.ITEM_KINDS]
        run = await run_json(service, token, run_id)
        is_frozen = await _standing(service, await service.find(token, run_id)) == "frozen"
        standing = "frozen" if is_frozen else run["status"]
        return JsonResponse({"run": run, "standing": standing, "seq": len(events), **page})

    return router
