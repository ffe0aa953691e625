"""The routes of runs."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response

from quarterdeck.core.callers import parse_caller
from quarterdeck.core.limits import Limits
from quarterdeck.core.results import Status
from quarterdeck.serve import shapes
from quarterdeck.serve.access import needs
from quarterdeck.serve.refusals import JsonResponse
from quarterdeck.serve.service import Accepted, Service
from quarterdeck.serve.tokens import ROLES, Token
from quarterdeck.values.codec import Json

Reader = Annotated[Token, needs(*ROLES)]
Submitter = Annotated[Token, needs("submit")]
Key = Annotated[
    str | None, Header(alias="Idempotency-Key", description="Makes the request safe to resend.")
]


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
        token: Reader,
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
    async def cancel(token: Annotated[Token, needs("submit", "approve")], run_id: str) -> Response:
        """Stop a run for good. One that is running may take a moment more."""
        await service.cancel(token, run_id)
        return JsonResponse(await run_json(service, token, run_id))

    @router.post("/{run_id:path}/resume", status_code=202, response_model=shapes.Run)
    async def resume(
        token: Annotated[Token, needs("approve")],
        run_id: str,
        body: shapes.Resumption | None = None,
    ) -> Response:
        """Try a failed, blocked or exhausted run again."""
        await service.resume(token, run_id, Limits(**body.limits) if body else None)
        return await accepted(token, Accepted(run_id, True))

    @router.get("/{run_id:path}", response_model=shapes.Run)
    async def read_run(token: Reader, run_id: str) -> Response:
        """How a run stands."""
        return JsonResponse(await run_json(service, token, run_id))

    return router
