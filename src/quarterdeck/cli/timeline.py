"""The words for the rows of a run's timeline. The journal says which rows there are."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable

from rich.console import Console

from quarterdeck.cli.output import Part, call_text, say, source_lines
from quarterdeck.core.events import Event
from quarterdeck.core.results import decode_item
from quarterdeck.core.text import count, one_line
from quarterdeck.journal import kinds
from quarterdeck.journal.timeline import Row, Timeline
from quarterdeck.values.codec import Json

_VERDICT_STYLES = {"allow": "green", "confirm": "yellow", "ask": "yellow", "deny": "red"}
_ENDS = {
    "ok": ("happened", "green"),
    "accepted": ("was accepted, and is not final", "yellow"),
    "not_done": ("did not happen", "red"),
    "unlisted": ("is not listed by its provider so far", "red"),
}
_SIGN_OFFS = {
    "allow": "signs off",
    "confirm": "wants the user to confirm",
    "ask": "asks a person about",
    "deny": "refuses",
}


class Narrator:
    """Prints the rows that each event begins or changes, so a live run reads as a stored one.

    `full` adds model calls and the events' numbers, and cuts no text short. The `earlier` events
    are not printed.
    """

    def __init__(
        self, console: Console, earlier: Iterable[Event] = (), *, full: bool = False
    ) -> None:
        self._console = console
        self._timeline = Timeline(earlier)
        self._wording = Wording(full=full)
        self._full = full

    def __call__(self, event: Event) -> None:
        for row in self._timeline.add(event):
            # The command itself prints the result that a live run ends with.
            is_result = row.kind == kinds.ENDING.name and event.result is not None
            if not is_result and (parts := self._wording.of(row)):
                clock = _clock(row.elapsed + event.time - row.time)
                author = (one_line(row.agent, 60), "bold")
                number = f"{event.seq:>4} " if self._full else ""
                say(
                    self._console,
                    (f"{number}{clock:>7} ", "dim"),
                    "  " * row.depth,
                    author,
                    " ",
                    *parts,
                )

    def replay(self, events: Iterable[Event], still_open: Collection[str]) -> None:
        """Print a stored run. The items that are `still_open` are left to be shown in full."""
        for event in events:
            self(event)
            if (item := kinds.PENDING.of(event)) and item["id"] not in still_open:
                for line in source_lines(decode_item(item)):
                    say(self._console, " " * (8 + 2 * len(event.path)), *line)


class Wording:
    """What follows its author's name, in a method `_on_KIND` for each kind of row."""

    def __init__(self, *, full: bool) -> None:
        self._full = full

    def of(self, row: Row) -> list[Part]:
        """The row's latest news. It is empty for one that only `full` shows."""
        if "returned" in row.data:
            return self._on_tool_result(row.data["returned"])
        parts: list[Part] = getattr(self, f"_on_{row.kind}")(row.data)
        return parts

    # The run and its messages

    def _on_message(self, data: Json) -> list[Part]:
        files = data["files"] or ()
        besides = [f"{file['media_type']} of {count(file['size'], 'byte')}" for file in files]
        if data["imported"]:
            besides.append(count(data["imported"], "imported step"))
        remark = besides and f"with {', '.join(besides)}"
        if data["input"] is None:  # as when a guard or a gateway is called with no message
            return ["began", self._why(remark)]
        return ["received: ", self._text(data["input"]), self._why(remark)]

    def _on_resumed(self, data: Json) -> list[Part]:
        resumed = f"resumed message {data['message']}" if data["message"] else "resumed"
        limits = ", ".join(f"{name}={to}" for name, to in (data["limits"] or {}).items())
        return [resumed, self._why(limits and f"with {limits}")]

    def _on_ending(self, data: Json) -> list[Part]:
        if data["status"] == "completed" or data.get("answered"):
            return ["answers: ", self._text(data["output"]), self._why(data["reason"])]
        return [f"ends: {data['status']}", self._why(data["reason"])]

    # Models

    def _on_thinking(self, data: Json) -> list[Part]:
        return [(f"asks the model {self._text(data['model'])}", "dim")] if self._full else []

    def _on_thought(self, data: Json) -> list[Part]:
        if "error" in data:
            return [("model call failed: ", "red"), self._text(data["error"])]
        if not self._full:
            return []
        tokens = f"{data['input_tokens']} in, {data['output_tokens']} out"
        return [(f"model {self._text(data['model'])}, {tokens}", "dim"), self._why(data["text"])]

    def _on_lost(self, data: Json) -> list[Part]:
        charged = count(data["input_tokens"] + data["output_tokens"], "token")
        if cost := float(data.get("cost", 0)):
            charged += f" and ${cost:.4f}"
        remark = self._why(f"charged {charged}, the most that it can have used")
        return [("lost a model call in a crash", "red"), remark]

    def _on_invalid(self, data: Json) -> list[Part]:
        return [("invalid reply: ", "red"), self._text(data["error"])]

    # A call's way through the gate

    def _on_tool_request(self, data: Json) -> list[Part]:
        return ["proposes " if data["writes"] else "calls ", self._call(data)]

    def _on_verdict(self, data: Json) -> list[Part]:
        action = (data["action"], _VERDICT_STYLES[data["action"]])
        return [f"policy of {data['tool']}: ", action, self._why(data["reason"])]

    def _on_recheck(self, data: Json) -> list[Part]:
        return [f"policy of {data['tool']} checks again", self._why(data["reason"])]

    def _on_asked(self, data: Json) -> list[Part]:
        if data["yes"]:
            answer = ("yes", "green")
        else:
            answer = ("unknown" if "error" in data else "no", "yellow")
        question = f"did the user ask {self._text(data['phrase'])}? "
        return [question, answer, self._why(data.get("error"))]

    def _on_sign_off(self, data: Json) -> list[Part]:
        signed = (_SIGN_OFFS[data["action"]], _VERDICT_STYLES[data["action"]])
        return [signed, f" {data['tool']}", self._why(data["reason"])]

    def _on_frozen(self, data: Json) -> list[Part]:
        waits = (f"waits: {data['tool']} is frozen by {data['by']}", "yellow")
        return [waits, self._why(data["reason"])]

    def _on_intent(self, data: Json) -> list[Part]:
        names = ("idempotency_key", "version", "model", "prompts") if self._full else ()
        known = (f"{name.replace('_', ' ')} {data[name]}" for name in names if name in data)
        return [("writes ", "green"), self._call(data), self._why(", ".join(known))]

    def _on_intent_withdrawn(self, data: Json) -> list[Part]:
        return [("stopped before writing", "yellow"), f" {data['tool']}"]

    def _on_tool_result(self, data: Json, late: str = "") -> list[Part]:
        said = self._text(data.get("error") or data.get("result"))
        if "accepted" in data:
            return [f"{self._text(data['tool'])} ", ("accepted, not final: ", "yellow"), said]
        outcome = (f"{late}{data['outcome']}: ", "red" if "error" in data else "green")
        return [f"{self._text(data['tool'])} ", outcome, said, self._why(data.get("note"))]

    def _on_late_result(self, data: Json) -> list[Part]:
        return self._on_tool_result(data, late="late ")

    def _on_settled(self, data: Json) -> list[Part]:
        word = data.get("change") or data
        if word.get("source") == "resolve":
            return [("closes the report", "yellow"), f" on {data['tool']}"]
        if "outcome" not in word:
            return [f"leaves {data['tool']} as it was"]
        ended = _ENDS["unlisted" if word.get("may_have") else word["outcome"]]
        is_taken = data.get("outcome") == word["outcome"]
        remark = "" if is_taken else ", which is only recorded"
        return [f"says that {data['tool']} ", ended, remark, self._why(word.get("reason"))]

    # People

    def _on_pending(self, data: Json) -> list[Part]:
        whom = "the user" if data["kind"] == "confirmation" else "a person"
        waits = (f"waits for {whom} ({data['kind']} {data['id']})", "yellow")
        return [waits, self._why(data.get("note"))]

    def _on_endorsement(self, data: Json) -> list[Part]:
        return [("approves", "yellow"), f" {data['tool']}, which needs more approvals"]

    def _on_decision(self, data: Json) -> list[Part]:
        action = (f"decides: {data['action'].replace('_', ' ')}", "yellow")
        said = data.get("reason") or data.get("args") or data.get("text")
        return [action, f" {data['tool'] or ''}", self._why(said)]

    def _on_withdrawal(self, data: Json) -> list[Part]:
        return [("withdraws", "yellow"), f" {data['tool']}"]

    def _on_cancel(self, data: Json) -> list[Part]:
        return [("asks to cancel", "red")]

    # Teams

    def _on_delegation(self, data: Json) -> list[Part]:
        task = data["task"]
        if isinstance(task, str):  # the shared data in front of it has been shown already
            task = task.rpartition("</data>\n")[2] or task
        worker = (f"→ {self._text(data['worker'])}", "cyan")
        return [worker, f": {self._text(task)}", self._why(data["reason"])]

    def _on_handoff(self, data: Json) -> list[Part]:
        handed = (f"hands over to {self._text(data['to'])}", "cyan")
        return [handed, self._why(data["reason"])]

    def _on_report(self, data: Json) -> list[Part]:
        if "error" in data:
            return [("failed: ", "red"), self._text(data["error"])]
        return ["reports: ", self._text(data["output"])]

    def _on_step(self, data: Json) -> list[Part]:
        step = f"step {self._text(data['name'])}"
        if "error" in data:
            return [(f"{step} failed: ", "red"), self._text(data["error"])]
        return [step, self._why(data.get("result"))]

    def _on_timeout(self, data: Json) -> list[Part]:
        after = f" after {data['seconds']:g} s" if data["seconds"] else ""
        return [(f"timed out{after} (try {data['attempt']})", "red")]

    def _on_not_done(self, data: Json) -> list[Part]:
        return [("not done: ", "red"), self._text(data["detail"])]

    def _on_claimed(self, data: Json) -> list[Part]:
        if data["yes"]:
            answer = ("yes", "red" if "unsupported" in data else "yellow")
        elif "error" in data or not data["tools"]:
            answer = ("unknown", "yellow")
        else:
            answer = ("no", "green")
        return [
            "does the answer claim a write that was not made? ",
            answer,
            ", and a receipt is added" if "receipt" in data else "",
            self._why(data.get("error") or data.get("wording_error")),
        ]

    def _on_escalation(self, data: Json) -> list[Part]:
        return [("escalates: ", "red"), self._text(data["reason"])]

    def _text(self, value: Json) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return one_line(text, 1_000_000 if self._full else 200)

    def _why(self, reason: Json) -> Part:
        return f"  ({self._text(reason)})" if reason else "", "dim"

    def _call(self, data: Json) -> Part:
        if isinstance(data["args"], dict):
            return self._text(call_text(data["tool"], data["args"])), "magenta"
        return f"{self._text(data['tool'])}({self._text(data['args'] or '')})", "magenta"


def _clock(seconds: float) -> str:
    """The time since the message came, which includes the waits for people."""
    if seconds < 600:
        return f"{seconds:.1f}s"
    if seconds < 36_000:
        return f"{seconds / 60:.0f}min"
    return f"{seconds / 3600:.0f}h"
