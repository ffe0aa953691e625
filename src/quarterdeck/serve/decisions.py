"""The routes of what waits for a person. Who decided is always the token's person."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Response

from quarterdeck.core.errors import NotFound
from quarterdeck.core.results import Pending
from quarterdeck.core.store import RunInfo
from quarterdeck.journal import attachments, cases, payloads, words
from quarterdeck.journal.positions import turn_of
from quarterdeck.journal.record import Record
from quarterdeck.kernel import settling
from quarterdeck.kernel.decisions import refuse_own_request
from quarterdeck.serve import shapes
from quarterdeck.serve.access import (
    Approver,
    Requester,
    RequesterOrApprover,
    ViewerOrApprover,
)
from quarterdeck.serve.edits import Meters, check_edit, judge_edit, tool_of
from quarterdeck.serve.refusals import Forbidden, JsonResponse
from quarterdeck.serve.service import Service
from quarterdeck.serve.tokens import Token
from quarterdeck.serve.views import view_for
from quarterdeck.values.codec import Json, plain

_PAGE = 200

_MOST_FINDINGS = 50
_MOST_SAID = 20


async def waiting(
    service: Service, token: Token | None, after: str | None, limit: int
) -> list[Pending]:
    """The items that can still be decided: those that a token reaches, or else all of them."""
    reached = None
    if token is not None and token.caller is not None:
        reached = {row.item_id for row in await service.open_items(token)}
    found: list[Pending] = []
    while len(found) < limit:
        page = await service.runtime.pending(after=after, limit=_PAGE)
        ours = (item for item in page if item.path[0] in service.names)
        found += [item for item in ours if reached is None or item.id in reached]
        if len(page) < _PAGE:
            break
        after = page[-1].id
    return found[:limit]


def decision_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/pending", tags=["decisions"])
    runtime = service.runtime
    meters = Meters(service)

    async def find_to_settle(token: Token, item_id: str) -> tuple[Pending, RunInfo]:
        """Without the role approve, a token settles only its own runs' confirmations."""
        if "approve" in token.roles:
            return await service.find_item(token, item_id)
        with suppress(NotFound):
            item, run = await service.find_item(token, item_id)
            if item.kind == "confirmation" and run.origin == token.name:
                return item, run
        raise Forbidden(
            f"This needs the role approve. The token '{token.name}' can settle only the "
            "confirmations of runs that it submitted."
        )

    async def refuse_submitter(token: Token, item: Pending, run: RunInfo) -> None:
        """The runtime knows a run's origin, but not whose token has that name."""
        for person in await service.submitters(token, run):
            await refuse_own_request(runtime.store, item, token.person, person)

    def decided(token: Token, item: Pending) -> Response:
        service.go_on(item)
        return JsonResponse(view_for(token).item(item))

    @router.get("", response_model=shapes.PendingPage)
    async def list_pending(
        token: ViewerOrApprover,
        after: str | None = None,
        limit: Annotated[int, Query(ge=1, le=200)] = 50,
    ) -> Response:
        """Approvals, writes in doubt and questions, oldest first."""
        found = await waiting(service, token, after, limit + 1)
        last = found[limit - 1].id if len(found) > limit else None
        page = list(map(shapes.pending_json, found[:limit]))
        return JsonResponse({"pending": page, "next": last})

    @router.get("/{item_id}", response_model=shapes.Case)
    async def read_pending(token: ViewerOrApprover, item_id: str) -> Response:
        """One item, with the request and the evidence that led to it."""
        item, run = await service.find_item(token, item_id)
        if item.kind in words.ITEM_KINDS:
            return JsonResponse(await _report_json(service, token, run, item))
        return JsonResponse(await _case_json(service, meters, token, run, item))

    @router.post("/{item_id}/check", response_model=shapes.EditCheck)
    async def check(token: Approver, item_id: str, body: shapes.Edit) -> Response:
        """What the policy says of an edit. It decides nothing.

        Send its `reason` with the approval to cover it.
        """
        item, _ = await service.find_item(token, item_id)
        return JsonResponse(dict(await judge_edit(service, item, body.args)))

    @router.post("/{item_id}/approve", response_model=Pending | shapes.OwnItem)
    async def approve(
        token: RequesterOrApprover, item_id: str, body: shapes.Approval | None = None
    ) -> Response:
        """Approve one call, as it is or edited, or confirm one. An edit meets the policy again.

        An edit that does not fit the tool's schema, or that the policy denies, is 422 and decides
        nothing. A confirmation takes no `args`. Without the item's role it is 403, and a second
        time by one person 409.
        Where a role or several approvers are asked for, it is 403 for whoever submitted the run.
        """
        item, run = await find_to_settle(token, item_id)
        await refuse_submitter(token, item, run)
        edit = body.args if body else None
        if edit and item.kind == "approval":
            await check_edit(service, item, edit)
        reason = body.reason if body else None
        by = await service.people.name_among(token, item.approved_by)
        roles = token.approver_roles
        return decided(
            token,
            await runtime.approve(item_id, by=by, args=edit, roles=roles, reason=reason),
        )

    @router.post("/{item_id}/reject", response_model=Pending | shapes.OwnItem)
    async def reject(
        token: RequesterOrApprover, item_id: str, body: shapes.Rejection | None = None
    ) -> Response:
        """Refuse one call, or decline a confirmation."""
        await find_to_settle(token, item_id)
        reason = body.reason if body else ""
        return decided(token, await runtime.reject(item_id, by=token.person, reason=reason))

    @router.post("/{item_id}/withdraw", response_model=Pending | shapes.OwnItem)
    async def withdraw(token: Requester, item_id: str) -> Response:
        """Take back a waiting call of one's own run, even an approved one, until it begins.

        After that it is 409.
        """
        item, _ = await service.find_item(token, item_id)
        await service.withdraw(token, item)
        return decided(token, item)

    @router.post("/{item_id}/resolve", response_model=Pending)
    async def resolve(
        token: Approver, item_id: str, body: shapes.Resolution | None = None
    ) -> Response:
        """Say whether a write in doubt happened. It takes the role that its approval took.

        An item of kind `failed_write` or `overruled` is closed, and needs no body.
        """
        body = body or shapes.Resolution.model_validate({})
        item, run = await service.find_item(token, item_id)
        if not body.happened:
            await refuse_submitter(token, item, run)
        roles = token.approver_roles
        return decided(
            token, await runtime.resolve(item_id, by=token.person, roles=roles, **dict(body))
        )

    @router.post("/{item_id}/answer", response_model=Pending)
    async def answer(token: Approver, item_id: str, body: shapes.Answer) -> Response:
        """Answer a question."""
        await service.find_item(token, item_id)
        return decided(token, await runtime.answer(item_id, body.text, by=token.person))

    return router


async def _case_json(
    service: Service, meters: Meters, token: Token, info: RunInfo, item: Pending
) -> Json:
    """An item, with what led to it and what came of it."""
    record = await service.record(item.run_id)
    tool = tool_of(service, item)
    earlier = cases.earlier(record, item)
    outcome = cases.outcome(record, item)
    if outcome and outcome.state == "waiting":
        frozen = info.frozen and "its write is frozen"
        is_guards = service.scheduler_of(info.team) is None
        guarded = is_guards and "it runs when its application resumes the agent"
        detail = frozen or guarded or service.setback(info)
        outcome = replace(outcome, detail=detail)
    is_open = any(each.id == item.id for each in record.pending(time.time()))
    return {
        "item": shapes.pending_json(item),
        "open": is_open,
        "allowances": await meters.of(record, item) if is_open else None,
        "decision": _decision_json(record.items[item.id].decision),
        "outcome": outcome and shapes.fields_json(outcome),
        "earlier": earlier
        and {"reason": earlier.pending.reason, "decision": _decision_json(earlier.decision)},
        "caller": plain(record.caller),
        "origin": info.origin,
        "submitters": await service.submitters(token, info),
        "description": tool.spec.description if tool else "",
        "parameters": tool.spec.parameters if tool else None,
        "write": None,
        "reported": None,
        "told": None,
        **_background_json(record, item),
    }


async def _report_json(service: Service, token: Token, info: RunInfo, item: Pending) -> Json:
    """The same for an item of the ledger's, which is in no record and may outlive its run."""
    row = await settling.row_of(service.runtime.store, item.idempotency_key or "")
    write = row.read().to_json()
    _, place = words.parse_item_id(item.id) or ("", 0)
    closing = words.closing_of(row, place)
    tool = next((each for each in service.tools if each.name == item.tool), None)
    background: Json = {"input": None, "said": [], "files": [], "evidence": []}
    told: list[Json] | None = None
    with suppress(NotFound):
        record = await service.record(item.run_id)
        background = _background_json(record, item)
        told = cases.told(record, item)[:_MOST_SAID]
    return {
        "item": shapes.pending_json(item),
        "open": row.attention == place,
        "allowances": None,
        "decision": closing
        and {"item": item.id, "tool": item.tool, "by": closing.by, "action": "resolve"},
        "outcome": None,
        "earlier": None,
        "caller": write["caller"],
        "origin": info.origin,
        "submitters": await service.submitters(token, info) if info.origin else [],
        "description": tool.spec.description if tool else "",
        "parameters": tool.spec.parameters if tool else None,
        "write": write,
        "reported": write["changes"][place],
        "told": told,
        **background,
    }


def _background_json(record: Record, item: Pending) -> Json:
    files = {each["digest"]: each for turn in record.turns for each in attachments.listed(turn)}
    return {
        "input": plain(record.turns[turn_of(item.key)].message["input"]),
        "said": [shapes.fields_json(said) for said in cases.said(record, item)[-_MOST_SAID:]],
        "files": list(files.values()),
        "evidence": [
            shapes.fields_json(each) for each in cases.findings(record, item)[-_MOST_FINDINGS:]
        ],
    }


def _decision_json(decision: payloads.Decision | None) -> Json:
    return decision and {name: plain(value) for name, value in decision.items()}
