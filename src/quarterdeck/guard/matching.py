"""Which recorded call a guarded call is. With no code to replay, it goes by id and arguments."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from quarterdeck.core.errors import BadValue
from quarterdeck.gate import admission, judging
from quarterdeck.gate.call import same
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot
from quarterdeck.tools import arguments
from quarterdeck.tools.tool import Tool
from quarterdeck.values.kept import Kept


def find(
    record: Record, held: Mapping[str, Tool], name: str, raw: admission.Raw, call_id: str
) -> CallSlot | None:
    """The same call under this id, or else an equal one that waits or that people have settled."""
    alike = [call for call in reversed(record.calls) if call.name == name and not _lapsed(call)]
    candidates = [call for call in alike if call_id in ids_of(call)]
    candidates += [call for call in alike if call.result is None or _stands(record, call, held)]
    digest = admission.digest(raw)
    valid = judging.validate(name, held, raw) if candidates else None
    for call in candidates:
        if digest and call.request.get("given") == digest:
            return call
        if isinstance(valid, judging.Valid) and any(
            _is_equal(valid, kept, raw) for kept in (call.proposed, call.args)
        ):
            return call
    return None


def ids_of(call: CallSlot) -> tuple[str, ...]:
    return call.request["call_id"], *call.aliases


def _lapsed(call: CallSlot) -> bool:
    """Whether a new message closed it before it began. Unrefused, it can be made anew."""
    return bool(call.result and call.result["outcome"] == "not_done" and not call.idempotency_key)


def _stands(record: Record, call: CallSlot, held: Mapping[str, Tool]) -> bool:
    """Whether a person's no or edit in this message answers a repeat. The gate knows the rest."""
    if call.result is None or call.latest_turn != len(record.turns) - 1:
        return False
    if call.result["outcome"] == "rejected":
        return True
    is_edited = call.write is not None and not same(call.args.data, call.proposed.data)
    return is_edited and call.name in held and not held[call.name].repeatable


def _is_equal(valid: judging.Valid, kept: Kept, raw: admission.Raw) -> bool:
    tool = replace(valid.tool, key=None)
    if isinstance(kept.data, dict):
        with contextlib.suppress(BadValue):
            recorded = arguments.restore(tool, kept, raw)
            return same(arguments.identity(tool, recorded), arguments.identity(tool, valid.args))
    return False
