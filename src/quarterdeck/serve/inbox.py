"""The inbox: everything that waits, searched, sorted and summed."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Query, Response

from quarterdeck.core.results import Pending, Status, decode_item
from quarterdeck.core.store import Freeze, OpenItem, RunQuery, extended
from quarterdeck.journal.evidence import leaves
from quarterdeck.serve import shapes
from quarterdeck.serve.access import (
    ViewerOrApprover,
)
from quarterdeck.serve.refusals import JsonResponse
from quarterdeck.serve.reminders import is_overdue
from quarterdeck.serve.service import Service
from quarterdeck.serve.tokens import Token
from quarterdeck.tools.allowances import EXACT
from quarterdeck.values.codec import Json, loads, plain

Sort = Literal["oldest", "newest", "amount", "expiry"]

_LARGEST = Decimal("1e30")


class Amount(NamedTuple):
    name: str
    value: Decimal


@dataclass(frozen=True, slots=True)
class _Listing:
    item: Pending
    caller: Json
    amount: Amount | None
    origin: str
    words: str  # all that a search looks at

    @classmethod
    def of(
        cls, item: Pending, caller: Json = None, preview: str = "", origin: str = ""
    ) -> "_Listing":
        values = (str(leaf) for _, leaf in leaves([item.args, caller]))
        words = "\n".join([item.id, item.run_id, item.tool or "", item.reason, preview, *values])
        return cls(item, caller, amount_of(item), origin, words.casefold())

    def to_json(self, freezes: Sequence[Freeze], remind_after: float | None) -> Json:
        item = shapes.pending_json(extended(self.item, freezes))
        amount = self.amount and {"name": self.amount.name, "value": str(self.amount.value)}
        overdue = is_overdue(self.item, remind_after)
        return {"item": item, "caller": self.caller, "amount": amount, "overdue": overdue}


_ORDERS: dict[Sort, Callable[[_Listing], Any]] = {
    "oldest": lambda entry: 0,
    "newest": lambda entry: -entry.item.created_at,
    "amount": lambda entry: entry.amount.value.copy_negate() if entry.amount else _LARGEST,
    "expiry": lambda entry: entry.item.expires_at or float("inf"),
}


def amount_of(item: Pending) -> Amount | None:
    """The call's sum of money: the first number named like an amount, or else the first Decimal."""
    named = [
        (name, Decimal(str(value)))
        for name, value in item.args.items()
        if "amount" in name.lower() and type(value) in (int, float, Decimal)
    ]
    decimals = [(name, value) for name, value in item.args.items() if isinstance(value, Decimal)]
    found = (Amount(*each) for each in (*named, *decimals))
    return next((a for a in found if a.value.is_finite() and a.value.copy_abs() < _LARGEST), None)


def inbox_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["console"])
    runtime = service.runtime
    decoded: dict[str, _Listing] = {}  # by the item as it is stored

    async def entries(token: Token) -> Sequence[_Listing]:
        """Each item is decoded once, and forgotten when it is no longer open."""
        nonlocal decoded
        rows = await service.open_items(token)
        found = {row.data: decoded.get(row.data) or _decode(row) for row in rows}
        if token.caller is None:  # only then are these all of them
            decoded = found
        return list(found.values())

    @router.get("/api/inbox", response_model=shapes.Inbox)
    async def read_inbox(
        token: ViewerOrApprover,
        search: Annotated[str, Query(max_length=200, description="Each word must occur.")] = "",
        kind: str | None = None,
        tool: str | None = None,
        mine: Annotated[bool, Query(description="Only what this token can approve.")] = False,
        sort: Sort = "oldest",
        after: str | None = None,
        limit: Annotated[int, Query(ge=0, le=200)] = 50,
    ) -> Response:
        """What waits for a person, with totals."""
        everything = await entries(token)
        words = search.casefold().split()
        found = [
            entry
            for entry in everything
            if kind in (None, entry.item.kind) and tool in (None, entry.item.tool)
            if all(word in entry.words for word in words)
            if not mine or _can_approve(token, entry)
        ]

        def place(entry: _Listing) -> tuple[Any, float, str]:
            return _ORDERS[sort](entry), entry.item.created_at, entry.item.id

        rest = sorted(found, key=place) if limit else []
        if after is not None:  # it may have been decided since
            known = next((entry for entry in everything if entry.item.id == after), None)
            last = place(known or _Listing.of((await service.find_item(token, after))[0]))
            rest = [entry for entry in rest if place(entry) > last]
        freezes = await runtime.freezes(lifted=True)
        page = {
            "items": [entry.to_json(freezes, service.remind_after) for entry in rest[:limit]],
            "next": rest[limit - 1].item.id if len(rest) > limit else None,
            "total": len(everything),
            "matching": len(found),
            "sums": _sums(found),
            "tools": sorted({entry.item.tool for entry in everything if entry.item.tool}),
            "overdue": sum(is_overdue(entry.item, service.remind_after) for entry in everything),
            "escalated": await service.count_runs(token, RunQuery(status=Status.BLOCKED)),
        }
        return JsonResponse(page)

    return router


def _decode(row: OpenItem) -> _Listing:
    caller = plain(loads(row.caller)) if row.caller else None
    return _Listing.of(decode_item(loads(row.data)), caller, row.preview, row.origin)


def _can_approve(token: Token, entry: _Listing) -> bool:
    item = entry.item
    needs_others = item.kind == "approval" and (item.role is not None or item.approvals > 1)
    if needs_others and entry.origin in (token.name, token.person):
        return False
    return item.role in (None, *token.approver_roles) and token.person not in item.approved_by


def _sums(entries: Sequence[_Listing]) -> list[Json]:
    sums: defaultdict[str | None, Decimal] = defaultdict(Decimal)
    for entry in entries:
        if entry.amount is not None:
            sums[entry.item.tool] = EXACT.add(sums[entry.item.tool], entry.amount.value)
    largest_first = sorted(sums.items(), key=lambda each: each[1], reverse=True)
    return [{"tool": tool, "amount": f"{amount:f}"} for tool, amount in largest_first]
