"""People's decisions on pending items. They need no lease, and none of the team's code."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from quarterdeck.core.errors import Conflict, NotAllowed, UsageError
from quarterdeck.core.events import Entry
from quarterdeck.core.results import Pending
from quarterdeck.core.store import Store, controls_of
from quarterdeck.core.text import check_name, count
from quarterdeck.journal import kinds, payloads
from quarterdeck.kernel.writer import Author
from quarterdeck.values.codec import encode

_SETTLED_BY = {
    "approval": "approve or reject",
    "confirmation": "approve or reject",
    "in_doubt": "resolve",
    "question": "answer",
}


async def approve(
    store: Store,
    item_id: str,
    by: str,
    args: Mapping[str, Any] | None,
    roles: Collection[str],
    reason: str | None,
) -> Pending:
    if args is not None and not isinstance(args, Mapping):
        raise UsageError(f"args must map argument names to new values, not {args!r:.80}.")
    if not isinstance(roles, Collection):
        raise UsageError(f"roles must be a list of names, not {roles!r:.80}.")
    while True:
        item = await _item(store, item_id, by, "approve or reject")
        _check_approver(item, by, [roles] if isinstance(roles, str) else roles, bool(args))
        decision = _decision(item, by, "approve")
        if args:
            decision["args"] = encode(args, "args")
            if reason is not None:
                decision["covers"] = str(reason)
        if item.approvals == 1:
            return await _decide(store, item, decision)
        # An edit closes the item, so that nobody who looks at the old arguments approves the new.
        now = replace(item, approved_by=(*item.approved_by, by))
        closes = bool(args) or len(now.approved_by) >= item.approvals
        author = await _author(store, item, by)
        entry: Entry = (
            author.entry(kinds.DECISION, item.key, decision)
            if closes
            else author.entry(
                kinds.ENDORSEMENT,
                item.key,
                payloads.Endorsement(item=item.id, tool=item.tool, by=by),
            )
        )
        if await controls_of(store, "take several approvers").endorse(item, now, entry, closes):
            return now


async def reject(store: Store, item_id: str, by: str, reason: str) -> Pending:
    item = await _item(store, item_id, by, "approve or reject")
    decision = _decision(item, by, "reject")
    decision["reason"] = str(reason or "")[:2000]
    return await _decide(store, item, decision)


async def resolve(
    store: Store, item_id: str, by: str, happened: bool, result: Any, retry: bool
) -> Pending:
    if not isinstance(happened, bool):
        raise UsageError(f"happened must be True or False, not {happened!r:.80}.")
    item = await _item(store, item_id, by, "resolve")
    decision = _decision(item, by, "happened" if happened else "not_happened")
    decision["result"], decision["retry"] = encode(result, "result"), bool(retry)
    return await _decide(store, item, decision)


async def answer(store: Store, item_id: str, by: str, text: str, key: str) -> Pending:
    item = await _item(store, item_id, by, "answer")
    decision = _decision(item, by, "answer")
    decision["text"] = encode(str(text), "text")
    if key:
        decision["key"] = check_name(key, "key")
    return await _decide(store, item, decision)


async def _item(store: Store, item_id: str, by: str, verb: str) -> Pending:
    check_name(by, "by (the name of the person who decides)")
    if not isinstance(item_id, str):
        raise UsageError(f"An id is text, as in `result.pending[0].id`, not {item_id!r:.80}.")
    item = await store.item(item_id)
    if _SETTLED_BY[item.kind] != verb:
        raise UsageError(f"'{item_id}' is of kind {item.kind}. Use {_SETTLED_BY[item.kind]}.")
    return item


def _check_approver(item: Pending, by: str, roles: Collection[str], edits: bool) -> None:
    if edits and item.kind == "confirmation":
        raise UsageError(
            f"'{item.id}' is a confirmation, which takes no edits. Approve it as it is, or "
            "reject it and say what is wanted."
        )
    if item.role is not None and item.role not in roles:
        raise NotAllowed(
            f"'{item.id}' needs an approver with the role '{item.role}', which '{by}' does not "
            "have. It still waits for one."
        )
    people = {name.strip().casefold() for name in item.approved_by}
    if not edits and len(people) < item.approvals and by.strip().casefold() in people:
        missing = count(item.approvals - len(people), "other approver")
        raise Conflict(f"'{by}' has already approved '{item.id}'. It waits for {missing}.")


def _decision(item: Pending, by: str, action: payloads.Action) -> payloads.Decision:
    return {"item": item.id, "tool": item.tool, "by": by, "action": action}


async def _decide(store: Store, item: Pending, decision: payloads.Decision) -> Pending:
    author = await _author(store, item, decision["by"])
    await store.decide(item.id, author.entry(kinds.DECISION, item.key, decision))
    return item


async def _author(store: Store, item: Pending, by: str) -> Author:
    opened = kinds.PENDING.among(reversed(await store.events(item.run_id)))
    event = next(event for event, data in opened if data["id"] == item.id)
    return Author((by,), event.owner, event.writers)
