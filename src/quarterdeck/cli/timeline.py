"""A run's events as lines that a person can follow."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from rich.console import Console

from quarterdeck.cli.output import Part, call_text, say
from quarterdeck.core.codec import Json, decode, to_text
from quarterdeck.core.events import Event
from quarterdeck.core.text import one_line

_VERDICT_STYLES = {"allow": "green", "ask": "yellow", "deny": "red"}


class Timeline:
    """Prints each event it is called with. `full` adds model calls and cuts no text short."""

    def __init__(self, console: Console, *, full: bool = False) -> None:
        self._console, self._full = console, full
        self._since: float | None = None
        self._last_verdict: dict[str, Mapping[str, Json]] = {}

    def __call__(self, event: Event) -> None:
        if self._since is None or event.kind in ("message", "resumed"):
            self._since = event.time
        if parts := self._describe(event, event.data):
            by_person = event.kind in ("decision", "cancel")
            clock = "" if by_person else f"{event.time - self._since:.1f}s"
            indent = "  " * (len(event.path) - 1)
            author = (one_line(event.agent, 60), "bold")
            say(self._console, (f"{clock:>7} ", "dim"), indent, author, " ", *parts)

    def recall(self, earlier: Iterable[Event]) -> None:
        """Know a run's verdicts so far, so that a second check is not shown as a new request."""
        self._last_verdict |= {e.key: e.data for e in earlier if e.kind == "verdict"}

    def _text(self, data: Json) -> str:
        return one_line(to_text(data), 1_000_000 if self._full else 200)

    def _why(self, reason: Json) -> Part:
        return f"  ({self._text(reason)})" if reason else "", "dim"

    def _describe(self, event: Event, data: Mapping[str, Json]) -> list[Part]:
        text, why = self._text, self._why
        match event.kind:
            case "message":
                return ["received: ", text(data["input"])]
            case "resumed":
                return ["resumed"]
            case "delegation":
                worker = (f"→ {text(data['worker'])}", "cyan")
                return [worker, f": {text(_last_line(data['task']))}", why(data["reason"])]
            case "handoff":
                return [
                    (f"handed over from {text(data['from'])} to {text(data['to'])}", "cyan"),
                    why(data["reason"]),
                ]
            case "report" if "error" in data:
                return [("failed: ", "red"), text(data["error"])]
            case "report":
                return ["reports: ", text(data["output"])]
            case "tool_request" if isinstance(args := decode(data["args"]), dict):
                return ["calls ", (text(call_text(data["tool"], args)), "magenta")]
            case "tool_request":
                return ["calls ", (f"{text(data['tool'])}({text(data['args'] or '')})", "magenta")]
            case "tool_result" | "late_result":
                late = "late " if event.kind == "late_result" else ""
                outcome = (f"{late}{data['outcome']}: ", "red" if "error" in data else "green")
                got = text(data.get("error") or data.get("result"))
                return [f"{text(data['tool'])} ", outcome, got, why(data.get("note"))]
            case "verdict" if self._full or self._last_verdict.get(event.key) != data:
                self._last_verdict[event.key] = data
                verdict = (data["action"], _VERDICT_STYLES[data["action"]])
                return [f"policy of {data['tool']}: ", verdict, why(data["reason"])]
            case "sign_off":
                words = {"allow": "signs off", "ask": "asks a person about", "deny": "refuses"}
                signed = (words[data["action"]], _VERDICT_STYLES[data["action"]])
                return [signed, f" {data['tool']}", why(data["reason"])]
            case "pending":
                return [(f"waits for a person ({data['kind']} {data['id']})", "yellow")]
            case "decision":
                said = data.get("reason") or data.get("args") or data.get("text")
                action = (f"decides: {data['action'].replace('_', ' ')}", "yellow")
                return [action, f" {data['tool'] or ''}", why(said)]
            case "step" if "error" in data:
                return [(f"step {text(data['name'])} failed: ", "red"), text(data["error"])]
            case "step":
                return [f"step {text(data['name'])}", why(data["result"])]
            case "invalid":
                return [("invalid reply: ", "red"), text(data["error"])]
            case "model_error":
                return [("model call failed: ", "red"), text(data["error"])]
            case "timeout":
                return [(f"timed out after {data['seconds']:g} s (try {data['attempt']})", "red")]
            case "not_done":
                return [("not done: ", "red"), text(data["detail"])]
            case "escalation":
                return [("escalates: ", "red"), text(data["reason"])]
            case "cancel":
                return [("asks to cancel", "red")]
            case "model_reply" if self._full:
                tokens = f"{data['input_tokens']} in, {data['output_tokens']} out"
                return [(f"model {text(data['model'])}, {tokens}", "dim"), why(data["text"])]
            case "intent" if self._full:
                return [(f"intent stored, idempotency key {data['idempotency_key']}", "dim")]
            case "ending" if self._full or event.result is None:
                return [f"ends: {data['status']}", why(data["reason"])]
        return []


def _last_line(task: Json) -> Json:
    """A task without the shared data in front of it, which the timeline has already shown."""
    return task.rpartition("</data>\n")[2] or task if isinstance(task, str) else task
