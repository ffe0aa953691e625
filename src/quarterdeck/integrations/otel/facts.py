"""What may leave the process of each lesser event. It names no person and quotes no one."""

from __future__ import annotations

from quarterdeck.core.events import Event
from quarterdeck.integrations.otel.tracing import Attributes
from quarterdeck.journal import kinds, payloads


def facts_of(event: Event) -> tuple[Attributes, str | None]:
    """The event's facts, and its reason, which is content."""
    if verdict := kinds.VERDICT.of(event) or kinds.SIGN_OFF.of(event):
        return {"action": verdict["action"]}, verdict["reason"]
    if asked := kinds.ASKED.of(event):
        return {"answer": answer_of(asked)}, asked.get("error")
    if item := kinds.PENDING.of(event):
        return _of_item(item), item["reason"]
    if handoff := kinds.HANDOFF.of(event):
        return {"from": handoff["from"], "to": handoff["to"]}, handoff["reason"]
    if step := kinds.STEP.of(event):
        return _known(name=step["name"], status=step.get("status")), step.get("error")
    if timeout := kinds.TIMEOUT.of(event):
        return _known(seconds=timeout["seconds"], attempt=timeout["attempt"]), None
    if invalid := kinds.INVALID.of(event):
        return {}, invalid["error"]
    if late := kinds.LATE_RESULT.of(event):
        return {}, late.get("error")
    if not_done := kinds.NOT_DONE.of(event):
        return {}, not_done["detail"]
    if escalation := kinds.ESCALATION.of(event):
        return {}, escalation["reason"]
    return {}, None


def answer_of(asked: payloads.Asked) -> str:
    return "error" if "error" in asked else "yes" if asked["yes"] else "no"


def _of_item(item: payloads.Pending) -> Attributes:
    facts = _known(kind=item["kind"], id=item["id"], cause=item.get("cause"), role=item.get("role"))
    if (needed := item.get("approvals", 1)) > 1:
        return {**facts, "approvals": needed, "approved": len(item.get("approved_by", ()))}
    return facts


def _known(**facts: str | float | None) -> Attributes:
    return {name: fact for name, fact in facts.items() if fact not in (None, "")}
