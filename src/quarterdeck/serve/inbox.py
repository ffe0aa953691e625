"""The inbox: everything that waits, searched, sorted and summed."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Query, Response

from quarterdeck.core.results import Pending, Status, decode_item
from quarterdeck.core.store import Freeze, OpenItem, RunQuery, extended
from quarterdeck.gate.numerals import CURRENCY_SIGN, NUMERAL, readings
from quarterdeck.journal.evidence import leaves
from quarterdeck.journal.words import ITEM_KINDS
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

_MOST_PLACES = 30  # from the point to the first digit, in an amount that is summed
_NAMES_A_CURRENCY = re.compile(r"currency|ccy|(?:^|[._])(?:unit|asset)$", re.IGNORECASE)
_NAMES_MINOR_UNITS = re.compile(r"(?<![a-zA-Z])(?i:minor|cents)|Minor|Cents")
_LONGEST_CURRENCY = 40  # characters
# What people type around a word, as in "#1105," or "$480".
_AROUND_A_WORD = re.compile(rf"^(?:[#(\"']|{CURRENCY_SIGN})+|(?:[.,;:)\"']|{CURRENCY_SIGN})+$")


class Amount(NamedTuple):
    name: str
    value: Decimal
    currency: str = ""

    def to_json(self) -> Json:
        return {"name": self.name, "value": f"{self.value:f}"} | _units(self.name, self.currency)


@dataclass(frozen=True, slots=True)
class _Listing:
    item: Pending
    caller: Json
    amount: Amount | None
    origin: str
    words: str  # all that a search looks at, which a person can see too
    numbers: frozenset[Decimal]  # those in its words

    @classmethod
    def of(
        cls, item: Pending, caller: Json = None, preview: str = "", origin: str = ""
    ) -> "_Listing":
        values = (str(leaf) for _, leaf in leaves([item.args, caller]))
        words = "\n".join([item.tool or "", item.reason, preview, *item.args, *values])
        numbers = frozenset(each for found in NUMERAL.findall(words) for each in readings(found))
        return cls(item, caller, amount_of(item, caller), origin, words.casefold(), numbers)

    def to_json(self, freezes: Sequence[Freeze], remind_after: float | None) -> Json:
        item = shapes.pending_json(extended(self.item, freezes))
        amount = self.amount and self.amount.to_json()
        overdue = is_overdue(self.item, remind_after)
        return {"item": item, "caller": self.caller, "amount": amount, "overdue": overdue}


class _Word:
    """One word of a search. Letters match anywhere, but a number or a hidden id only as a whole."""

    def __init__(self, typed: str) -> None:
        self._typed = typed
        word = _AROUND_A_WORD.sub("", typed.casefold()) or typed
        self._values = readings(word) if NUMERAL.fullmatch(word) else []
        before = r"(?<!\d)(?<!\d[.,])" if word[0].isdecimal() else ""
        after = r"(?![.,]?\d)" if word[-1].isdecimal() else ""
        self._pattern = re.compile(before + re.escape(word) + after)

    def finds(self, entry: _Listing) -> bool:
        is_its_id = self._typed in (entry.item.id, entry.item.run_id)
        is_its_number = not entry.numbers.isdisjoint(self._values)
        return is_its_id or is_its_number or self._pattern.search(entry.words) is not None


def _by_amount(entry: _Listing) -> tuple[bool, str, Decimal]:
    """Amounts compare only within a currency."""
    if entry.amount is None:
        return True, "", Decimal(0)
    return False, entry.amount.currency, entry.amount.value.copy_negate()


_ORDERS: dict[Sort, Callable[[_Listing], Any]] = {
    "oldest": lambda entry: 0,
    "newest": lambda entry: -entry.item.created_at,
    "amount": _by_amount,
    "expiry": lambda entry: entry.item.expires_at or float("inf"),
}


def amount_of(item: Pending, caller: Json) -> Amount | None:
    """The call's sum of money: the first number named like an amount, or else the first Decimal."""
    named = [
        (name, Decimal(str(value)))
        for name, value in item.args.items()
        if "amount" in name.lower() and type(value) in (int, float, Decimal)
    ]
    decimals = [(name, value) for name, value in item.args.items() if isinstance(value, Decimal)]
    for name, value in (*named, *decimals):
        if value.is_finite() and abs(value.adjusted()) < _MOST_PLACES:
            return Amount(name, value, _currency_in(item.args) or _currency_in(caller))
    return None


def _currency_in(data: object) -> str:
    """The currency that a call or a caller names. An exchange names two, as in "JPY/USD"."""
    found = (str(leaf) for path, leaf in leaves(data) if _NAMES_A_CURRENCY.search(path))
    return "/".join(dict.fromkeys(each.strip().upper() for each in found))[:_LONGEST_CURRENCY]


def _units(name: str, currency: str) -> Json:
    """Minor units are named and not converted, since the card and an edit have them as they are."""
    units = {"currency": currency, "unit": _NAMES_MINOR_UNITS.search(name) and "minor"}
    return {key: value for key, value in units.items() if value}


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
        locate: Annotated[str | None, Query(description="An item whose place is wanted.")] = None,
        limit: Annotated[int, Query(ge=0, le=200)] = 50,
    ) -> Response:
        """What waits for a person, with totals."""
        everything = await entries(token)
        words = [_Word(each) for each in search.split()]
        found = [
            entry
            for entry in everything
            if kind in (None, entry.item.kind) and tool in (None, entry.item.tool)
            if all(word.finds(entry) for word in words)
            if not mine or _can_approve(token, entry)
        ]

        def place(entry: _Listing) -> tuple[Any, float, str]:
            return _ORDERS[sort](entry), entry.item.created_at, entry.item.id

        rest = sorted(found, key=place) if limit or locate else []
        position = next((n for n, entry in enumerate(rest) if entry.item.id == locate), None)
        if after is not None:  # it may have been decided since
            known = next((entry for entry in everything if entry.item.id == after), None)
            last = place(known or _Listing.of((await service.find_item(token, after))[0]))
            rest = [entry for entry in rest if place(entry) > last]
        freezes = await runtime.freezes(lifted=True)
        page = {
            "items": [entry.to_json(freezes, service.remind_after) for entry in rest[:limit]],
            "next": rest[limit - 1].item.id if 0 < limit < len(rest) else None,
            "total": len(everything),
            "matching": len(found),
            "sums": _sums(found),
            "position": position,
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
    """One sum for each tool, argument and currency. Those of the most items come first."""
    amounts: defaultdict[tuple[str | None, str, str], list[Decimal]] = defaultdict(list)
    for entry in entries:
        # An item that only reports a write's end has no money waiting on it.
        if (amount := entry.amount) is not None and entry.item.kind not in ITEM_KINDS:
            amounts[entry.item.tool, amount.name, amount.currency].append(amount.value)
    most_first = sorted(amounts.items(), key=lambda each: -len(each[1]))
    return [
        {"tool": tool, "amount": f"{reduce(EXACT.add, values):f}"} | _units(name, currency)
        for (tool, name, currency), values in most_first
    ]
