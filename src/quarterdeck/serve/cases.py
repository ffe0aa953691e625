"""A pending item with what led to it and what came of it."""

from __future__ import annotations

import time
from dataclasses import replace

from quarterdeck.core.results import Pending
from quarterdeck.core.store import RunInfo
from quarterdeck.journal import attachments, cases, payloads
from quarterdeck.journal.positions import turn_of
from quarterdeck.serve.edits import tool_of, use_json
from quarterdeck.serve.service import Service
from quarterdeck.serve.shapes import fields_json, pending_json
from quarterdeck.values.codec import Json, plain

_MOST_FINDINGS = 50
_MOST_SAID = 20


async def case_json(service: Service, info: RunInfo, item: Pending) -> Json:
    record = await service.record(item.run_id)
    tool = tool_of(service.team, item)
    earlier = cases.earlier(record, item)
    outcome = cases.outcome(record, item)
    if outcome and outcome.state == "waiting":
        frozen = info.frozen and "its write is frozen"
        guarded = service.is_guards(info) and "it runs when its application resumes the agent"
        detail = frozen or guarded or service.scheduler.setback(item.run_id)
        outcome = replace(outcome, detail=detail)
    files = {each["digest"]: each for turn in record.turns for each in attachments.listed(turn)}
    is_open = any(each.id == item.id for each in record.pending(time.time()))
    return {
        "item": pending_json(item),
        "open": is_open,
        "allowances": await use_json(service, record, item, tool) if is_open else None,
        "decision": _decision_json(record.items[item.id].decision),
        "outcome": outcome and fields_json(outcome),
        "earlier": earlier
        and {"reason": earlier.pending.reason, "decision": _decision_json(earlier.decision)},
        "input": plain(record.turns[turn_of(item.key)].message["input"]),
        "said": [fields_json(said) for said in cases.said(record, item)[-_MOST_SAID:]],
        "files": list(files.values()),
        "caller": plain(record.caller),
        "origin": info.origin,
        "description": tool.spec.description if tool else "",
        "parameters": tool.spec.parameters if tool else None,
        "evidence": [fields_json(each) for each in cases.findings(record, item)[-_MOST_FINDINGS:]],
    }


def _decision_json(decision: payloads.Decision | None) -> Json:
    return decision and {name: plain(value) for name, value in decision.items()}
