"""The point of no return: a write's intent is stored durably before its body runs."""

from __future__ import annotations

import uuid

from quarterdeck.journal import kinds, payloads
from quarterdeck.kernel.gate import approval
from quarterdeck.kernel.gate.call import Call


async def store(call: Call) -> None:
    ex = call.ex
    await ex.ready()
    call.add(kinds.INTENT, _intent(call))
    try:
        await ex.journal.commit(durable=True)
        await ex.ready()
    except BaseException:
        call.add(kinds.INTENT_WITHDRAWN, payloads.IntentWithdrawn(tool=call.tool.name))
        raise


def _intent(call: Call) -> payloads.Intent:
    slot, approvers = call.slot, approval.approvers(call)
    intent: payloads.Intent = {
        "tool": slot.name,
        "args": slot.args.data,
        "idempotency_key": slot.idempotency_key or str(uuid.uuid4()),
        "write_key": call.write_keys[0] if call.write_keys else None,
        "approved_by": approvers[-1] if approvers else None,
        "idempotent": call.tool.idempotent,
    }
    if approvers:
        intent["approvers"] = approvers
    if slot.args.form is not None:
        intent["form"] = slot.args.form
    return intent
