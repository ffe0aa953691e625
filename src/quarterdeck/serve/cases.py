"""A pending item with what led to it and what came of it."""

from __future__ import annotations

import time
from dataclasses import replace

from quarterdeck.core.results import Pending
from quarterdeck.core.store import RunInfo
from quarterdeck.guard.guarded import Guarded
from quarterdeck.journal import attachments, cases, payloads
from quarterdeck.journal.positions import turn_of
from quarterdeck.kernel import roster
from quarterdeck.kernel.roster import Team
from quarterdeck.serve.allowances import use_json
from quarterdeck.serve.service import Service
from quarterdeck.serve.shapes import fields_json, pending_json
from quarterdeck.tools.tool import Tool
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
    is_open = item.id in record.items and (item.expires_at or float("inf")) > time.time()
    return {
        "item": pending_json(item),
        "open": is_open,
        "allowances": await use_json(service, record, item, tool) if is_open else None,
        "decision": _decision_json(record.holds[item.id].decision),
        "outcome": outcome and fields_json(outcome),
        "earlier": earlier
        and {"reason": earlier.item.reason, "decision": _decision_json(earlier.decision)},
        "input": plain(record.turns[turn_of(item.key)].message["input"]),
        "said": [fields_json(said) for said in cases.said(record, item)[-_MOST_SAID:]],
        "files": list(files.values()),
        "caller": plain(record.caller),
        "origin": info.origin,
        "description": tool.spec.description if tool else "",
        "parameters": tool.spec.parameters if tool else None,
        "evidence": [fields_json(each) for each in cases.findings(record, item)[-_MOST_FINDINGS:]],
    }


def tool_of(team: Team, item: Pending) -> Tool | None:
    """None for a tool that the team's code calls without declaring it."""
    # A server that has a team does not know its guards' tools.
    holder = team if item.path[0] == team.name or isinstance(team, Guarded) else None
    for name in item.path[1:]:
        holder = holder and next((m for m in roster.members(holder) if m.name == name), None)
    held = roster.tools_of(holder) if holder else ()
    return next((tool for tool in held if tool.name == item.tool), None)


def _decision_json(decision: payloads.Decision | None) -> Json:
    return decision and {name: plain(value) for name, value in decision.items()}
