"""A run's events as lines that a person can follow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from rich.console import Console

from quarterdeck.cli.output import Part, call_text, say, source_lines
from quarterdeck.core.events import Event
from quarterdeck.core.text import count, one_line
from quarterdeck.guard.guarded import is_between_calls, is_guarded
from quarterdeck.journal import kinds, payloads, views
from quarterdeck.journal.record import Record
from quarterdeck.journal.spend import LostCall
from quarterdeck.values.codec import Json, decode, to_text

_VERDICT_STYLES = {"allow": "green", "confirm": "yellow", "ask": "yellow", "deny": "red"}
_BY_PEOPLE = {k.name for k in (kinds.DECISION, kinds.ENDORSEMENT, kinds.WITHDRAWAL, kinds.CANCEL)}


class Timeline:
    """Prints each event it is called with. `full` adds model calls and cuts no text short."""

    def __init__(self, console: Console, *, full: bool = False) -> None:
        self._console, self._full = console, full
        self._since: float | None = None
        self._is_guarded = False
        self._shown: dict[str, payloads.Verdict] = {}  # a policy's second check is no new request

    def __call__(self, event: Event) -> None:
        self._is_guarded |= is_guarded(event)
        if self._since is None or kinds.MESSAGE.of(event) or kinds.RESUMED.of(event):
            self._since = event.time
        if parts := self._of_call(event) or self._of_people(event) or self._of_team(event):
            clock = "" if event.kind in _BY_PEOPLE else f"{event.time - self._since:.1f}s"
            self._row(clock, len(event.path) - 1, event.agent, parts)

    def recall(self, earlier: Sequence[Event]) -> None:
        """Go on from these events, which were shown at another time."""
        self._shown |= {event.key: verdict for event, verdict in kinds.VERDICT.among(earlier)}

    def replay(self, record: Record, events: Sequence[Event]) -> None:
        """Print a whole journal, with what only its fold knows."""
        lost: defaultdict[int, list[LostCall]] = defaultdict(list)
        for call in views.total_spend(record).lost:
            lost[call.seq].append(call)
        for event in events:
            for call in lost.get(event.seq, ()):
                self._row("", 0, call.agent, _lost(call.charge))
            self(event)
            # An item that is still open is shown whole, below the timeline.
            if (item := kinds.PENDING.of(event)) and item["id"] not in record.items:
                for line in source_lines(record.holds[item["id"]].item):
                    say(self._console, " " * (8 + 2 * len(event.path)), *line)

    def _row(self, clock: str, depth: int, agent: str, parts: list[Part]) -> None:
        author = (one_line(agent, 60), "bold")
        say(self._console, (f"{clock:>7} ", "dim"), "  " * depth, author, " ", *parts)

    def _text(self, data: Json) -> str:
        return one_line(to_text(data), 1_000_000 if self._full else 200)

    def _why(self, reason: Json) -> Part:
        return f"  ({self._text(reason)})" if reason else "", "dim"

    def _call(self, tool: str, args: Json) -> Part:
        if isinstance(named := decode(args), dict):
            return self._text(call_text(tool, named)), "magenta"
        return f"{self._text(tool)}({self._text(args or '')})", "magenta"

    def _of_call(self, event: Event) -> list[Part]:
        text, why = self._text, self._why
        if request := kinds.TOOL_REQUEST.of(event):
            return ["calls ", self._call(request["tool"], request["args"])]
        if result := kinds.TOOL_RESULT.of(event) or kinds.LATE_RESULT.of(event):
            late = "late " if kinds.LATE_RESULT.of(event) else ""
            outcome = (f"{late}{result['outcome']}: ", "red" if "error" in result else "green")
            got = text(result.get("error") or result.get("result"))
            return [f"{text(result['tool'])} ", outcome, got, why(result.get("note"))]
        if (verdict := kinds.VERDICT.of(event)) and (
            self._full or self._shown.get(event.key) != verdict
        ):
            self._shown[event.key] = verdict
            action = (verdict["action"], _VERDICT_STYLES[verdict["action"]])
            return [f"policy of {verdict['tool']}: ", action, why(verdict["reason"])]
        if asked := kinds.ASKED.of(event):
            answer = "yes" if asked["yes"] else "unknown" if "error" in asked else "no"
            judged = (answer, "green" if asked["yes"] else "yellow")
            return [f"did the user ask {text(asked['phrase'])}? ", judged, why(asked.get("error"))]
        if sign_off := kinds.SIGN_OFF.of(event):
            words = {"allow": "signs off", "ask": "asks a person about", "deny": "refuses"}
            signed = (words[sign_off["action"]], _VERDICT_STYLES[sign_off["action"]])
            return [signed, f" {sign_off['tool']}", why(sign_off["reason"])]
        if edit := kinds.EDIT.of(event):
            return ["goes on with the edit: ", self._call(edit["tool"], edit["args"])]
        if self._full and (intent := kinds.INTENT.of(event)):
            return [(f"intent stored, idempotency key {intent['idempotency_key']}", "dim")]
        return []

    def _of_people(self, event: Event) -> list[Part]:
        if item := kinds.PENDING.of(event):
            whom = "the user" if item["kind"] == "confirmation" else "a person"
            waits = (f"waits for {whom} ({item['kind']} {item['id']})", "yellow")
            return [waits, self._why(item.get("note"))]
        if endorsement := kinds.ENDORSEMENT.of(event):
            return [("approves", "yellow"), f" {endorsement['tool']}, which needs more approvals"]
        if decision := kinds.DECISION.of(event):
            said = decision.get("reason") or decision.get("args") or decision.get("text")
            action = (f"decides: {decision['action'].replace('_', ' ')}", "yellow")
            return [action, f" {decision['tool'] or ''}", self._why(said)]
        if withdrawal := kinds.WITHDRAWAL.of(event):
            return [("withdraws", "yellow"), f" {withdrawal['tool']}"]
        if frozen := kinds.FROZEN.of(event):
            held = (f"waits: {frozen['tool']} is frozen by {frozen['by']}", "yellow")
            return [held, self._why(frozen["reason"])]
        if kinds.CANCEL.of(event):
            return [("asks to cancel", "red")]
        return []

    def _of_team(self, event: Event) -> list[Part]:
        text, why = self._text, self._why
        if message := kinds.MESSAGE.of(event):
            return ["received: ", text(message["input"]), why(_besides_text(message))]
        if self._is_guarded and not self._full and is_between_calls(event):
            return []
        if resumed := kinds.RESUMED.of(event):
            return [f"resumed message {resumed['turn'] + 1}" if "turn" in resumed else "resumed"]
        if task := kinds.DELEGATION.of(event):
            worker = (f"→ {text(task['worker'])}", "cyan")
            return [worker, f": {text(_last_line(task['task']))}", why(task["reason"])]
        if handoff := kinds.HANDOFF.of(event):
            handed = f"handed over from {text(handoff['from'])} to {text(handoff['to'])}"
            return [(handed, "cyan"), why(handoff["reason"])]
        if report := kinds.REPORT.of(event):
            if "error" in report:
                return [("failed: ", "red"), text(report["error"])]
            return ["reports: ", text(report["output"])]
        if step := kinds.STEP.of(event):
            if "error" in step:
                return [(f"step {text(step['name'])} failed: ", "red"), text(step["error"])]
            return [f"step {text(step['name'])}", why(step["result"])]
        if invalid := kinds.INVALID.of(event):
            return [("invalid reply: ", "red"), text(invalid["error"])]
        if failure := kinds.MODEL_ERROR.of(event):
            return [("model call failed: ", "red"), text(failure["error"])]
        if timeout := kinds.TIMEOUT.of(event):
            after = f" after {timeout['seconds']:g} s" if timeout["seconds"] else ""
            return [(f"timed out{after} (try {timeout['attempt']})", "red")]
        if not_done := kinds.NOT_DONE.of(event):
            return [("not done: ", "red"), text(not_done["detail"])]
        if escalation := kinds.ESCALATION.of(event):
            return [("escalates: ", "red"), text(escalation["reason"])]
        if self._full and (reply := kinds.MODEL_REPLY.of(event)):
            tokens = f"{reply['input_tokens']} in, {reply['output_tokens']} out"
            return [(f"model {text(reply['model'])}, {tokens}", "dim"), why(reply["text"])]
        if (ending := kinds.ENDING.of(event)) and (self._full or event.result is None):
            if ending.get("answered"):
                return ["answers: ", text(ending["output"]), why(ending["reason"])]
            return [f"ends: {ending['status']}", why(ending["reason"])]
        return []


def _besides_text(message: payloads.Message) -> str:
    files = [f"{f['media_type']} of {count(f['size'], 'byte')}" for f in message.get("files", ())]
    history = [count(len(message["history"]), "imported step")] if message.get("history") else []
    return f"with {', '.join(files + history)}" if files or history else ""


def _lost(charge: payloads.Charge) -> list[Part]:
    tokens = count(charge["input_tokens"] + charge["output_tokens"], "token")
    dollars = f" and ${cost:.4f}" if (cost := float(charge.get("cost", 0))) else ""
    charged = f"  (charged {tokens}{dollars}, the most that it can have used)"
    return [("lost a model call in a crash", "red"), (charged, "dim")]


def _last_line(task: Json) -> Json:
    """A task without the shared data in front of it, which the timeline has already shown."""
    return task.rpartition("</data>\n")[2] or task if isinstance(task, str) else task
