"""The route of a run's events."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event

from quarterdeck.core.errors import QuarterdeckError
from quarterdeck.core.results import Status
from quarterdeck.serve.access import authenticate, needs
from quarterdeck.serve.runs import run_json
from quarterdeck.serve.service import Service, status_of
from quarterdeck.serve.tokens import ROLES, Token
from quarterdeck.values.codec import dumps

Reader = Annotated[Token, needs(*ROLES)]
Seq = Annotated[int, Query(ge=0, le=2**31 - 1)]

_KEEP_ALIVE, _CHECK_TOKEN = 15.0, 1.0  # seconds


def stream_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/runs", tags=["runs"])

    @router.get(
        "/{run_id:path}/events",
        response_class=StreamingResponse,
        responses={200: {"content": {"text/event-stream": {}}}, 204: {"description": "No more"}},
    )
    async def events(
        token: Reader,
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
            at_rest = status_of(info) not in (Status.QUEUED, Status.RUNNING)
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
                            after, sent = event.seq or after, now
                            name = str(event.seq) if event.seq else None
                            yield format_sse_event(data_str=dumps(event.to_json()), id=name)
                        elif now - sent > _KEEP_ALIVE:
                            sent = now
                            yield KEEPALIVE_COMMENT
                if service.scheduler.feed.closed:
                    return
                run = await run_json(service, token, run_id)
                moved_on = await service.runtime.events(run_id, after=after, limit=1)
                if not moved_on and run["status"] not in (Status.QUEUED, Status.RUNNING):
                    yield format_sse_event(event="end", data_str=dumps(run))
                    return
                await asyncio.sleep(0.05)

    return router
