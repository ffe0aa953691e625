"""People's decisions on pending items. They need no lease, and none of the team's code."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from quarterdeck.core.errors import Conflict, CorruptJournal, NotAllowed, UsageError
from quarterdeck.core.results import Pending
from quarterdeck.core.store import Store
from quarterdeck.core.text import check_name, count
from quarterdeck.journal import kinds, payloads, words
from quarterdeck.journal.slots import is_same_person
from quarterdeck.kernel import settling
from quarterdeck.kernel.writer import Author
from quarterdeck.values.codec import decode, encode
from quarterdeck.values.revision import spelled_alike

_SETTLED_BY = {
    "approval": "approve or reject",
    "confirmation": "approve or reject",
    "in_doubt": "resolve",
    "failed_write": "resolve",
    "overruled": "resolve",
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
    while True:
        item = await _item(store, item_id, by, "approve or reject")
        edits = args is not None and _is_edit(item, args)
        _check_role(item, by, roles)
        await refuse_own_request(store, item, by, (await store.run(item.run_id)).origin)
        _check_approver(item, by, edits)
        decision = _decision(item, by, "approve")
        if edits:
            decision["args"] = encode(args, "args")
            if reason is not None:
                decision["covers"] = str(reason)
        if item.approvals == 1:
            return await _decide(store, item, decision)
        # An edit closes the item, so that nobody who looks at the old arguments approves the new.
        now = replace(item, approved_by=(*item.approved_by, by))
        closes = edits or len(now.approved_by) >= item.approvals
        author = await _author(store, item, by)
        if closes:
            entry = author.entry(kinds.DECISION, item.key, decision)
        else:
            endorsement = payloads.Endorsement(item=item.id, tool=item.tool, by=by)
            entry = author.entry(kinds.ENDORSEMENT, item.key, endorsement)
        if await store.change_item(item, now, entry, closes):
            return now


async def reject(store: Store, item_id: str, by: str, reason: str) -> Pending:
    item = await _item(store, item_id, by, "approve or reject")
    decision = _decision(item, by, "reject")
    decision["reason"] = str(reason or "")[:2000]
    return await _decide(store, item, decision)


async def resolve(
    store: Store,
    item_id: str,
    by: str,
    happened: bool | None,
    result: Any,
    retry: bool,
    roles: Collection[str],
) -> Pending:
    item = await _item(store, item_id, by, "resolve")
    if item.kind in words.ITEM_KINDS:
        return await settling.resolve(store, item, by, happened)
    if not isinstance(happened, bool):
        raise UsageError(f"happened must be True or False, not {happened!r:.80}.")
    _check_role(item, by, roles)
    if not happened:  # this lets the write be made again
        await refuse_own_request(store, item, by, (await store.run(item.run_id)).origin)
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


async def refuse_own_request(store: Store, item: Pending, by: str, submitter: str) -> None:
    """Where a role or several approvers are asked for, a run's submitter is not one of them.

    Nor does anyone approve a call that they made through a gateway.
    """
    if not is_same_person(by, submitter):
        return
    approvals = item.approvals
    if item.kind == "in_doubt":
        intent = await store.last_event(item.run_id, kinds.INTENT.name, item.key)
        approvals = len(intent.data.get("approvers", ())) if intent else 0
    [first] = await store.events(item.run_id, 0, 1)
    is_own_call = "served" in first.data and item.kind != "confirmation"
    if item.role is not None or approvals > 1 or is_own_call:
        raise NotAllowed(
            f"'{by}' submitted the run of '{item.id}', so someone else must decide on it. "
            "It still waits for them."
        )


async def _item(store: Store, item_id: str, by: str, verb: str) -> Pending:
    check_name(by, "by (the name of the person who decides)")
    if not isinstance(item_id, str):
        raise UsageError(f"An id is text, as in `result.pending[0].id`, not {item_id!r:.80}.")
    item = await store.item(item_id)
    if _SETTLED_BY[item.kind] != verb:
        raise UsageError(f"'{item_id}' is of kind {item.kind}. Use {_SETTLED_BY[item.kind]}.")
    return item


def _is_edit(item: Pending, args: Mapping[str, Any]) -> bool:
    """Whether any of these arguments differs from what the item shows, as it is or as JSON."""
    sent = decode(encode(args, "args"))  # with models as dicts, as the item has them
    return any(
        name not in item.args or not spelled_alike(item.args[name], value)
        for name, value in sent.items()
    )


def _check_role(item: Pending, by: str, roles: Collection[str]) -> None:
    if not isinstance(roles, Collection):
        raise UsageError(f"roles must be a list of names, not {roles!r:.80}.")
    held = [roles] if isinstance(roles, str) else roles
    if item.role is not None and item.role not in held:
        raise NotAllowed(
            f"'{item.id}' needs an approver with the role '{item.role}', which '{by}' does not "
            "have. It still waits for one."
        )


def _check_approver(item: Pending, by: str, edits: bool) -> None:
    if edits and item.kind == "confirmation":
        raise UsageError(
            f"'{item.id}' is a confirmation, which takes no edits. Approve it as it is, or "
            "reject it and say what is wanted."
        )
    people = {name.strip().casefold() for name in item.approved_by}
    if not edits and len(people) < item.approvals and by.strip().casefold() in people:
        missing = count(item.approvals - len(people), "other approver")
        raise Conflict(f"'{by}' has already approved '{item.id}'. It waits for {missing}.")


def _decision(item: Pending, by: str, action: payloads.Action) -> payloads.Decision:
    return {"item": item.id, "tool": item.tool, "by": by, "action": action}


async def _decide(store: Store, item: Pending, decision: payloads.Decision) -> Pending:
    author = await _author(store, item, decision["by"])
    entry = author.entry(kinds.DECISION, item.key, decision)
    while not await store.change_item(item, item, entry, closes=True):
        item = await store.item(item.id)  # someone has endorsed it meanwhile
    return item


async def _author(store: Store, item: Pending, by: str) -> Author:
    opened = await store.last_event(item.run_id, kinds.PENDING.name, item.key)
    if opened is None:
        raise CorruptJournal(
            f"The journal of run '{item.run_id}' lacks the item '{item.id}'. "
            "Restore the store from a backup."
        )
    return Author((by,), opened.owner, opened.writers)
