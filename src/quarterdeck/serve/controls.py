"""The routes of freezes and of the ledger. Who froze or unfroze is always the token's person."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from quarterdeck.core.callers import field_hashes, parse_caller, wanted_fields
from quarterdeck.core.errors import Conflict
from quarterdeck.core.store import LedgerEntry, WriteOutcome, WriteQuery
from quarterdeck.files.writing import ledger_csv
from quarterdeck.kernel import settling
from quarterdeck.serve import shapes
from quarterdeck.serve.access import Freezer, ViewerOrApprover, needs, needs_all_callers, require
from quarterdeck.serve.refusals import JsonResponse
from quarterdeck.serve.service import Service
from quarterdeck.serve.tokens import ROLES, Token
from quarterdeck.serve.views import freezes_json
from quarterdeck.stores import controls
from quarterdeck.values.codec import encode

AnyRoleOrFreezer = Annotated[Token, needs(*ROLES, "freeze")]
Settler = Annotated[Token, needs_all_callers("settle")]

_CUSTOMERS_FIELDS = ("run_id", "caller", "args", "result", "confirmed_by")
_HIDDEN: dict[str, object] = {**dict.fromkeys(_CUSTOMERS_FIELDS), "changes": []}
_CSV_PAGE = 500
_MOMENT = "Unix seconds, or an ISO date or time, which is UTC unless it has a zone."


def freeze_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["controls"])
    runtime = service.runtime

    @router.get("/freezes", response_model=shapes.Freezes)
    async def list_freezes(token: AnyRoleOrFreezer, lifted: bool = False) -> Response:
        """The freezes in force. `lifted` adds past ones, for a token that does more than submit."""
        if lifted:
            require(token, ("view", "approve", "freeze"))
        return JsonResponse({"freezes": freezes_json(token, await runtime.freezes(lifted=lifted))})

    @router.post("/freeze", response_model=shapes.Frozen)
    async def freeze(token: Freezer, body: shapes.NewFreeze) -> Response:
        """Stop writes in every process that uses this store, and list those that had begun.

        A name that no write tool of this server or its store has is 422, and freezes nothing.
        """
        begun = await controls.freeze(
            runtime.store, body.tool, token.person, body.reason, body.force, service.write_tools
        )
        # The role to freeze is not one to read customers' data.
        in_flight = [
            entry.to_json() | ({} if token.is_staff else _HIDDEN)
            for entry in begun
            if entry.team in service.names
        ]
        freezes = freezes_json(token, await runtime.freezes())
        return JsonResponse({"freezes": freezes, "in_flight": in_flight})

    @router.post("/unfreeze", response_model=shapes.Freezes)
    async def unfreeze(token: Freezer, body: shapes.Unfreeze) -> Response:
        """Lift the freeze that was made with this `tool`, and list those that remain.

        If several people have frozen it, only one's own freeze is lifted, or the one that the body
        names. With neither, it is 409.
        """
        left = await controls.unfreeze(
            runtime.store, body.tool, token.person, body.reason, body.frozen_by, body.since
        )
        return JsonResponse({"freezes": freezes_json(token, left)})

    return router


class LedgerFilters(BaseModel, extra="forbid"):
    since: datetime | None = Field(None, description=_MOMENT)
    until: datetime | None = Field(None, description="The same. It is not included.")
    tool: str | None = None
    caller: list[str] = Field([], description="A caller's field: VALUE, NAME=VALUE or JSON.")
    approved_by: str | None = None
    outcome: WriteOutcome | None = None
    run_id: str | None = None
    open_for: float | None = Field(
        None, description="Only those still accepted, in doubt or running after so many seconds."
    )
    version: str | None = Field(None, description="That of the application that allowed it.")


class LedgerQuery(LedgerFilters):
    after: str | None = None
    limit: int = Field(50, ge=1, le=200)


def write_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["controls"])

    async def find(
        token: Token, filters: LedgerFilters, limit: int, **paging: Any
    ) -> list[LedgerEntry]:
        since, until = (
            at and at.replace(tzinfo=at.tzinfo or UTC) for at in (filters.since, filters.until)
        )
        query = WriteQuery(
            since=controls.seconds(since, "since"),
            until=controls.seconds(until, "until"),
            tool=controls.tool_name(filters.tool),
            # A bound token's fields add nothing to its hash, but they have an index.
            fields=wanted_fields(parse_caller(filters.caller)) + field_hashes(encode(token.caller)),
            caller=token.caller_hash,
            approved_by=filters.approved_by,
            outcome=filters.outcome,
            run_id=filters.run_id,
            version=filters.version,
            teams=service.names,
            **paging,
        )
        query = controls.unsettled(query, filters.open_for)
        return await controls.writes(service.runtime.store, query, limit)

    @router.get("/writes", response_model=shapes.LedgerPage)
    async def list_writes(
        token: ViewerOrApprover, page: Annotated[LedgerQuery, Query()]
    ) -> Response:
        """Each write of this team and its guards whose intent was stored, newest first."""
        found = await find(token, page, after=page.after, limit=page.limit + 1, newest_first=True)
        last = found[page.limit - 1].id if len(found) > page.limit else None
        return JsonResponse({"writes": [w.to_json() for w in found[: page.limit]], "next": last})

    @router.post("/writes/{key}/settle", response_model=shapes.Settled)
    async def settle(token: Settler, key: str, body: shapes.Settlement) -> Response:
        """Give the true end of the write with this idempotency key, however late.

        The latest word wins, and saying the same twice changes nothing. An unknown key is 404.
        It is 409 if the write's run is another store's to work on.
        """
        if not await service.runtime.store.writes(WriteQuery(keys=[key], teams=service.names)):
            raise settling.no_write(key)
        try:
            entry = await service.runtime.settle(key, by=token.person, **dict(body))
        except Conflict:  # its message has the run's id, which may name a customer
            raise Conflict(
                "This write's run is held for another store, or has moved there. Nothing was "
                "changed. Settle it there."
            ) from None
        return JsonResponse({name: getattr(entry, name) for name in shapes.Settled.model_fields})

    @router.get("/writes.csv", response_class=StreamingResponse)
    async def download_writes(
        token: ViewerOrApprover, filters: Annotated[LedgerFilters, Query()]
    ) -> Response:
        """Every write that matches, oldest first, with times in UTC.

        Each argument that is one plain value also has a column, `args.NAME`.
        """

        async def pages() -> AsyncIterator[list[LedgerEntry]]:
            after = None
            while found := await find(token, filters, after=after, limit=_CSV_PAGE):
                yield found
                after = found[-1].id

        await find(token, filters, limit=1)  # so that a bad filter is still a refusal
        headers = {"Content-Disposition": 'attachment; filename="writes.csv"'}
        return StreamingResponse(ledger_csv(pages), media_type="text/csv", headers=headers)

    return router
