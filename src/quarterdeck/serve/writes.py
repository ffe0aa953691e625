"""The routes of the ledger of writes."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from quarterdeck.core.callers import parse_caller
from quarterdeck.core.store import LedgerEntry, WriteOutcome
from quarterdeck.files.writing import LEDGER_HEADER, ledger_line
from quarterdeck.serve.access import needs
from quarterdeck.serve.refusals import JsonResponse
from quarterdeck.serve.service import Service
from quarterdeck.serve.tokens import Token

Reader = Annotated[Token, needs("view", "approve")]

_CSV_PAGE = 500
_MOMENT = "Unix seconds, or an ISO date or time, which is UTC unless it has a zone."


class Filters(BaseModel, extra="forbid"):
    since: datetime | None = Field(None, description=_MOMENT)
    until: datetime | None = Field(None, description="The same. It is not included.")
    tool: str | None = None
    caller: list[str] = Field([], description="A field of the caller, as NAME=VALUE. Or JSON.")
    approved_by: str | None = None
    outcome: WriteOutcome | None = None
    run_id: str | None = None


class Page(Filters):
    after: str | None = None
    limit: int = Field(50, ge=1, le=200)


class LedgerPage(BaseModel):
    writes: list[LedgerEntry]
    next: str | None


def write_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["controls"])

    async def find(filters: Filters, **paging: Any) -> list[LedgerEntry]:
        since, until = (
            at and at.replace(tzinfo=at.tzinfo or UTC) for at in (filters.since, filters.until)
        )
        return await service.runtime.writes(
            since=since, until=until, tool=filters.tool, caller=parse_caller(filters.caller),
            approved_by=filters.approved_by, outcome=filters.outcome, run_id=filters.run_id,
            team=service.names, **paging,
        )  # fmt: skip

    @router.get("/writes", response_model=LedgerPage)
    async def list_writes(_: Reader, page: Annotated[Page, Query()]) -> Response:
        """Each write of this team and its guards whose intent was stored, newest first."""
        found = await find(page, after=page.after, limit=page.limit + 1, newest_first=True)
        last = found[page.limit - 1].id if len(found) > page.limit else None
        return JsonResponse({"writes": [w.to_json() for w in found[: page.limit]], "next": last})

    @router.get("/writes.csv", response_class=StreamingResponse)
    async def download_writes(_: Reader, filters: Annotated[Filters, Query()]) -> Response:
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
