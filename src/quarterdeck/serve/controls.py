"""The routes of freezes and of the ledger. Who froze or unfroze is always the token's person."""

from collections.abc import AsyncIterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from quarterdeck.core.callers import parse_caller
from quarterdeck.core.errors import UsageError
from quarterdeck.core.store import LedgerEntry, WriteOutcome
from quarterdeck.files.writing import LEDGER_HEADER, ledger_line
from quarterdeck.serve import shapes
from quarterdeck.serve.access import Freezer, ViewerOrApprover, needs, require
from quarterdeck.serve.refusals import JsonResponse
from quarterdeck.serve.service import Service
from quarterdeck.serve.tokens import ROLES, Token

AnyRoleOrFreezer = Annotated[Token, needs(*ROLES, "freeze")]

_HIDDEN = dict.fromkeys(("run_id", "caller", "args", "result"))
_CSV_PAGE = 500
_MOMENT = "Unix seconds, or an ISO date or time, which is UTC unless it has a zone."


def freeze_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["controls"])
    runtime = service.runtime
    tools = service.write_tools

    @router.get("/freezes", response_model=shapes.Freezes)
    async def list_freezes(token: AnyRoleOrFreezer, lifted: bool = False) -> Response:
        """The freezes in force. `lifted` adds past ones, for a token that does more than submit."""
        if lifted:
            require(token, ("view", "approve", "freeze"))
        return JsonResponse({"freezes": list(map(asdict, await runtime.freezes(lifted=lifted)))})

    @router.post("/freeze", response_model=shapes.Frozen)
    async def freeze(token: Freezer, body: shapes.FreezeChange) -> Response:
        """Stop writes in every process that uses this store, and list those that had begun."""
        # Only the ledger knows the tools of a guard.
        if body.tool not in (None, *tools) and not await runtime.writes(
            tool=body.tool, team=service.names, limit=1
        ):
            raise UsageError(
                f"This team has no write tool {body.tool!r:.80}, so nothing was frozen. "
                f"It has: {', '.join(tools) or 'none'}."
            )
        begun = await runtime.freeze(body.tool, by=token.person, reason=body.reason)
        # The role to freeze is not one to read customers' data.
        in_flight = [
            entry.to_json() | ({} if token.reads_all_runs else _HIDDEN)
            for entry in begun
            if entry.team in service.names
        ]
        freezes = list(map(asdict, await runtime.freezes()))
        return JsonResponse({"freezes": freezes, "in_flight": in_flight})

    @router.post("/unfreeze", response_model=shapes.Freezes)
    async def unfreeze(token: Freezer, body: shapes.FreezeChange) -> Response:
        """Lift the freeze that was made with this `tool`, and list those that remain."""
        left = await runtime.unfreeze(body.tool, by=token.person, reason=body.reason)
        return JsonResponse({"freezes": list(map(asdict, left))})

    return router


class LedgerFilters(BaseModel, extra="forbid"):
    since: datetime | None = Field(None, description=_MOMENT)
    until: datetime | None = Field(None, description="The same. It is not included.")
    tool: str | None = None
    caller: list[str] = Field([], description="A field of the caller, as NAME=VALUE. Or JSON.")
    approved_by: str | None = None
    outcome: WriteOutcome | None = None
    run_id: str | None = None


class LedgerQuery(LedgerFilters):
    after: str | None = None
    limit: int = Field(50, ge=1, le=200)


def write_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["controls"])

    async def find(filters: LedgerFilters, **paging: Any) -> list[LedgerEntry]:
        since, until = (
            at and at.replace(tzinfo=at.tzinfo or UTC) for at in (filters.since, filters.until)
        )
        return await service.runtime.writes(
            since=since,
            until=until,
            tool=filters.tool,
            caller=parse_caller(filters.caller),
            approved_by=filters.approved_by,
            outcome=filters.outcome,
            run_id=filters.run_id,
            team=service.names,
            **paging,
        )

    @router.get("/writes", response_model=shapes.LedgerPage)
    async def list_writes(_: ViewerOrApprover, page: Annotated[LedgerQuery, Query()]) -> Response:
        """Each write of this team and its guards whose intent was stored, newest first."""
        found = await find(page, after=page.after, limit=page.limit + 1, newest_first=True)
        last = found[page.limit - 1].id if len(found) > page.limit else None
        return JsonResponse({"writes": [w.to_json() for w in found[: page.limit]], "next": last})

    @router.get("/writes.csv", response_class=StreamingResponse)
    async def download_writes(
        _: ViewerOrApprover, filters: Annotated[LedgerFilters, Query()]
    ) -> Response:
        """Every write that matches, oldest first, with times in UTC."""

        async def lines(found: list[LedgerEntry]) -> AsyncIterator[str]:
            yield LEDGER_HEADER
            while found:
                yield "".join(map(ledger_line, found))
                found = await find(filters, after=found[-1].id, limit=_CSV_PAGE)

        first = await find(filters, limit=_CSV_PAGE)  # so that a bad filter is still a refusal
        headers = {"Content-Disposition": 'attachment; filename="writes.csv"'}
        return StreamingResponse(lines(first), media_type="text/csv", headers=headers)

    return router
