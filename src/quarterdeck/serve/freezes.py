"""The routes that freeze and unfreeze writes. Who did so is always the token's person."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from quarterdeck.core.errors import UsageError
from quarterdeck.core.store import Freeze, LedgerEntry
from quarterdeck.kernel.roster import tools_of, walk
from quarterdeck.serve.access import needs, require
from quarterdeck.serve.refusals import JsonResponse
from quarterdeck.serve.service import Service
from quarterdeck.serve.tokens import ROLES, Token

Anyone = Annotated[Token, needs(*ROLES, "freeze")]
Freezer = Annotated[Token, needs("freeze")]

_HIDDEN = dict.fromkeys(("run_id", "caller", "args", "result"))


class FreezeChange(BaseModel, extra="forbid"):
    tool: str | None = Field(None, description="A write tool. Without it, every write.")
    reason: str = Field("", max_length=2000)


class Freezes(BaseModel):
    freezes: list[Freeze]


class Frozen(Freezes):
    in_flight: list[LedgerEntry]


def freeze_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["controls"])
    runtime, team = service.runtime, service.team
    tools = sorted({tool.name for each in walk(team) for tool in tools_of(each) if tool.writes})

    @router.get("/freezes", response_model=Freezes)
    async def list_freezes(token: Anyone, lifted: bool = False) -> Response:
        """The freezes in force. `lifted` adds past ones, for a token that does more than submit."""
        if lifted:
            require(token, ("view", "approve", "freeze"))
        return JsonResponse({"freezes": list(map(asdict, await runtime.freezes(lifted=lifted)))})

    @router.post("/freeze", response_model=Frozen)
    async def freeze(token: Freezer, body: FreezeChange) -> Response:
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

    @router.post("/unfreeze", response_model=Freezes)
    async def unfreeze(token: Freezer, body: FreezeChange) -> Response:
        """Lift the freeze that was made with this `tool`, and list those that remain."""
        left = await runtime.unfreeze(body.tool, by=token.person, reason=body.reason)
        return JsonResponse({"freezes": list(map(asdict, left))})

    return router
