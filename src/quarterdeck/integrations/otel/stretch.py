"""The spans of one stretch of work: from a message or a resume, until the run ends or pauses.

A resume replays without new events, so a stretch may first hear of an agent or a call that began
in an earlier one. Its span then starts at that event.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from quarterdeck.core.events import Event
from quarterdeck.core.text import utf8_safe
from quarterdeck.integrations.otel.content import Content
from quarterdeck.integrations.otel.instruments import (
    ROOT,
    Attributes,
    Meters,
    Tracing,
    nanos,
    reported_tokens,
)
from quarterdeck.journal import kinds, payloads, positions
from quarterdeck.values.codec import Json

_PROVIDERS = {"openai-responses": "openai"}
_STOPPED = ("failed", "blocked", "budget_exhausted")
# The gate refusing a call is the gate working, and no error.
_TOOL_ERRORS = ("error", "timeout", "invalid", "unknown_tool", "unreadable", "not_done", "in_doubt")


@dataclass(slots=True)
class _Open:
    """A span, and the attributes that its metrics share."""

    span: Span
    began: float
    labels: dict[str, Any]


class Stretch:
    def __init__(self, first: Event, tracing: Tracing, meters: Meters, content: Content) -> None:
        self._tracing = tracing
        self._meters = meters
        self._content = content
        self._last = first
        self._team = {"gen_ai.workflow.name": first.path[0]}
        self._common = {"gen_ai.conversation.id": content.redact(first.run_id)}
        self._agents: dict[str | tuple[str, ...], _Open] = {}  # by delegation key, or else by path
        self._models: dict[str, _Open] = {}
        self._tools: dict[str, _Open] = {}
        self.has_worked = False

        labels = {"gen_ai.operation.name": "invoke_workflow", **self._team}
        earlier = resumed.get("continues") if (resumed := kinds.RESUMED.of(first)) else None
        span = tracing.start(
            first,
            f"stretch {first.seq}",
            tracing.context_of(first, ROOT),
            f"invoke_workflow {first.path[0]}",
            {**labels, **self._common},
            links=[Link(tracing.context_of(first, f"stretch {earlier}"))] if earlier else (),
        )
        if message := kinds.MESSAGE.of(first):
            span.set_attributes(content.input(message["input"]))
        self._whole = _Open(span, first.time, labels)

    def take(self, event: Event) -> None:
        self._last = event
        self.has_worked = True
        if handler := getattr(self, f"_on_{event.kind}", None):
            handler(event, event.data)
        else:
            self._note(event)

    def abandon(self) -> None:
        """End a stretch whose ending this process will not see. One only queued has no span."""
        if self.has_worked:
            self._end_all(self._last, "abandoned")
            self._end(self._whole, self._last, "abandoned")

    def _on_delegation(self, event: Event, data: payloads.Delegation) -> None:
        parent = self._agent(event, event.path)
        agent = self._agents[event.key] = self._start_agent(event, parent, data["worker"], "worker")
        agent.span.set_attributes(self._content.input(data["task"]))
        agent.span.set_attributes(self._content.value("quarterdeck.reason", data["reason"]))

    def _on_report(self, event: Event, data: payloads.Report) -> None:
        agent = self._agents.pop(event.key, None)
        if agent is None:
            agent = self._agent(event, event.path)
            self._agents = {at: each for at, each in self._agents.items() if each is not agent}
        agent.span.set_attributes(self._content.output(data.get("output")))
        self._end(agent, event, data.get("status", "completed"), "error" in data, data.get("error"))

    def _on_model_request(self, event: Event, data: payloads.ModelRequest) -> None:
        name = utf8_safe(data["model"])
        provider, _, model = name.partition(":")
        labels = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model or name,
            "gen_ai.agent.name": event.agent,
        }
        is_of_the_answer = positions.is_claims_judge(event.key)
        judged = self._whole if is_of_the_answer else self._judged(event)
        parent = judged or self._agent(event, event.path)
        call = self._start(event, parent, f"chat {model or name}", labels, SpanKind.CLIENT)
        call.span.set_attribute("gen_ai.request.max_tokens", data["max_output_tokens"])
        self._models[event.key] = call

    def _on_model_reply(self, event: Event, data: payloads.ModelReply) -> None:
        if call := self._models.pop(event.key, None):
            reason = _finish_reason(data)
            call.labels["gen_ai.response.model"] = utf8_safe(data["model"])
            call.span.set_attribute("gen_ai.response.finish_reasons", [reason])
            output = self._content.output(data["text"], data.get("calls", ()), reason)
            call.span.set_attributes(output)
            self._charge(call, data)
            self._end(call, event, "ok")

    def _on_model_error(self, event: Event, data: payloads.ModelError) -> None:
        if call := self._models.pop(event.key, None):
            self._charge(call, data)
            self._end(call, event, "model_error", True, data["error"])

    def _on_tool_request(self, event: Event, data: payloads.ToolRequest) -> None:
        span = self._tool(event, data["tool"]).span
        span.set_attribute("gen_ai.tool.call.id", data["call_id"])
        span.set_attribute("quarterdeck.writes", data["writes"])
        span.set_attributes(self._content.value("gen_ai.tool.call.arguments", data["args"]))

    def _on_verdict(self, event: Event, data: payloads.Verdict) -> None:
        labels = {"gen_ai.tool.name": data["tool"], "quarterdeck.action": data["action"]}
        self._meters.verdicts.add(1, self._team | labels)
        self._note(event, self._tool(event, data["tool"]))

    def _on_asked(self, event: Event, data: payloads.Asked) -> None:
        labels = {"gen_ai.tool.name": data["tool"], "quarterdeck.answer": _answer_of(data)}
        self._meters.judgements.add(1, self._team | labels)
        self._note(event, self._tool(event, data["tool"]))

    def _on_sign_off(self, event: Event, data: payloads.Verdict) -> None:
        self._note(event, self._tools.get(event.key))

    def _on_edit(self, event: Event, data: payloads.Edit) -> None:
        call = self._tool(event, data["tool"])
        call.span.set_attribute("quarterdeck.edited", True)
        call.span.set_attributes(self._content.value("gen_ai.tool.call.arguments", data["args"]))
        self._note(event, call)

    def _on_frozen(self, event: Event, data: payloads.Frozen) -> None:
        call = self._tool(event, data["tool"])
        del self._tools[event.key]
        self._meters.frozen.add(1, self._team | {"gen_ai.tool.name": data["tool"]})
        self._end(call, event, "frozen", reason=data["reason"])

    def _on_intent(self, event: Event, data: payloads.Intent) -> None:
        call = self._tool(event, data["tool"])
        call.span.set_attribute("quarterdeck.writes", True)
        call.span.set_attribute("quarterdeck.approved", data["approved_by"] is not None)
        call.span.set_attribute("quarterdeck.approvals", len(data["approvers"]))
        call.span.set_attributes(self._content.value("gen_ai.tool.call.arguments", data["args"]))
        self._note(event, call)

    def _on_tool_result(self, event: Event, data: payloads.ToolResult) -> None:
        call = self._tool(event, data["tool"])
        del self._tools[event.key]
        if data["outcome"] == "unknown_tool":  # its name is the model's invention
            call.span.update_name("execute_tool")
            call.labels["gen_ai.tool.name"] = "_OTHER"
        call.span.set_attribute("gen_ai.tool.call.id", data["call_id"])
        call.span.set_attributes(self._content.value("gen_ai.tool.call.result", data.get("result")))
        outcome = "accepted" if "accepted" in data else data["outcome"]
        self._end(call, event, outcome, outcome in _TOOL_ERRORS, data.get("error"))

    def _on_pending(self, event: Event, data: payloads.Pending) -> None:
        kind = data["kind"]
        call = self._tool(event, data["tool"]) if data["tool"] else None
        self._meters.pending.add(1, self._team | {"quarterdeck.kind": kind})
        self._note(event, call)
        if call is not None:
            del self._tools[event.key]
            self._end(call, event, kind if kind == "in_doubt" else "paused", kind == "in_doubt")

    def _on_ending(self, event: Event, data: payloads.Ending) -> None:
        status = data["status"]
        self._meters.endings.add(1, self._team | {"quarterdeck.outcome": status})
        self._end_all(event, status, data["reason"])
        if data.get("answered"):
            self._whole.span.set_attribute("quarterdeck.answered", True)
        self._whole.span.set_attributes(self._content.output(data["output"]))
        self._end(self._whole, event, status, status in _STOPPED, data["reason"])

    def _note(self, event: Event, on: _Open | None = None) -> None:
        facts, why = _facts_of(event)
        redact = self._content.redact
        shown = {name: redact(v) if isinstance(v, str) else v for name, v in facts.items()}
        span = (on or self._agent(event, event.path)).span
        shown |= self._content.value("reason", why)
        span.add_event(f"quarterdeck.{event.kind}", shown, nanos(event))

    def _charge(self, call: _Open, charge: payloads.Charge) -> None:
        if "estimated" in charge:
            call.span.set_attribute("quarterdeck.usage_estimated", True)
        for name, tokens in reported_tokens(charge).items():
            call.span.set_attribute(f"gen_ai.usage.{name}", tokens)
        if "cost" in charge:
            call.span.set_attribute("quarterdeck.cost", float(charge["cost"]))
        self._meters.charge(charge, call.labels)

    def _judged(self, event: Event) -> _Open | None:
        """The call that this event is the judge's work on."""
        for key in positions.ancestors(event.key):
            judge = positions.judge_of(key)
            if key in self._tools and (event.key == judge or positions.is_inside(event.key, judge)):
                return self._tools[key]
        return None

    def _agent(self, event: Event, path: tuple[str, ...]) -> _Open:
        """The span of the agent at `path`. The team's own work belongs to the whole stretch."""
        if len(path) < 2:
            return self._whole
        for key in positions.ancestors(event.key):
            agent = self._agents.get(key)
            if agent is not None and agent.labels["gen_ai.agent.name"] == path[-1]:
                return agent
        if path not in self._agents:
            parent = self._agent(event, path[:-1])
            self._agents[path] = self._start_agent(event, parent, path[-1], f"depth {len(path)}")
        return self._agents[path]

    def _start_agent(self, event: Event, parent: _Open, name: str, place: str) -> _Open:
        labels = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        return self._start(event, parent, f"invoke_agent {name}", labels, place=place)

    def _tool(self, event: Event, tool: str) -> _Open:
        if event.key not in self._tools:
            name = utf8_safe(tool)
            labels = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": name,
                "gen_ai.tool.type": "function",
                "gen_ai.agent.name": event.agent,
            }
            parent = self._agent(event, event.path)
            self._tools[event.key] = self._start(event, parent, f"execute_tool {name}", labels)
        return self._tools[event.key]

    def _start(
        self,
        event: Event,
        parent: _Open,
        name: str,
        labels: dict[str, Any],
        kind: SpanKind = SpanKind.INTERNAL,
        place: str = "call",
    ) -> _Open:
        attributes: Attributes = {**labels, **self._common, "quarterdeck.position": event.key}
        above = parent.span.get_span_context()
        place = f"{place} {event.seq}"
        span = self._tracing.start(event, place, above, name, attributes, kind=kind)
        return _Open(span, event.time, labels)

    def _end_all(self, event: Event, outcome: str, reason: str = "") -> None:
        for group in (self._models.values(), self._tools.values(), self._agents.values()):
            for each in reversed(group):
                self._end(each, event, outcome, outcome in _STOPPED, reason)

    def _end(
        self, it: _Open, event: Event, outcome: str, failed: bool = False, reason: Json = None
    ) -> None:
        labels = it.labels | {"quarterdeck.outcome": outcome}
        why = self._content.value("quarterdeck.reason", reason)
        if failed:
            labels["error.type"] = outcome
            it.span.set_status(StatusCode.ERROR, why.get("quarterdeck.reason"))
        it.span.set_attributes({**labels, **why})
        it.span.end(nanos(event))
        seconds = max(event.time - it.began, 0)
        self._meters.durations[labels["gen_ai.operation.name"]].record(seconds, labels)


def _finish_reason(reply: payloads.ModelReply) -> str:
    reasons = (("refusal", "content_filter"), ("truncated", "length"), ("calls", "tool_call"))
    return next((reason for field, reason in reasons if field in reply), "stop")


def _facts_of(event: Event) -> tuple[Attributes, str | None]:
    """What may be sent of a lesser event, which names and quotes no one, and then its reason."""
    if verdict := kinds.VERDICT.of(event) or kinds.SIGN_OFF.of(event):
        return {"action": verdict["action"]}, verdict["reason"]
    if asked := kinds.ASKED.of(event):
        return {"answer": _answer_of(asked)}, asked.get("error")
    if claimed := kinds.CLAIMED.of(event):
        facts = {"answer": _answer_of(claimed), "receipt": "receipt" in claimed}
        return facts, claimed.get("error")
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


def _answer_of(judged: payloads.Asked | payloads.Claimed) -> str:
    return "error" if "error" in judged else "yes" if judged["yes"] else "no"


def _of_item(item: payloads.Pending) -> Attributes:
    facts = _known(kind=item["kind"], id=item["id"], cause=item.get("cause"), role=item.get("role"))
    if (needed := item.get("approvals", 1)) > 1:
        return {**facts, "approvals": needed, "approved": len(item.get("approved_by", ()))}
    return facts


def _known(**facts: str | float | None) -> Attributes:
    return {name: fact for name, fact in facts.items() if fact not in (None, "")}
