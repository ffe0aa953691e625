"""The one way by which users' and models' words reach a span."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from quarterdeck.integrations.otel.redactor import redacted
from quarterdeck.integrations.otel.tracing import Attributes
from quarterdeck.values.codec import Json, dumps, plain


@dataclass(frozen=True, slots=True)
class Content:
    """Each method gives attributes: none without `is_wanted`, and otherwise redacted ones."""

    is_wanted: bool
    redact: Callable[[str], str]

    def value(self, name: str, stored: Json) -> Attributes:
        return {name: self._text(stored)} if self.is_wanted and stored not in (None, "") else {}

    def input(self, stored: Json) -> Attributes:
        if not self.is_wanted:
            return {}
        message = {"role": "user", "parts": [{"type": "text", "content": self._text(stored)}]}
        return {"gen_ai.input.messages": dumps([message])}

    def output(self, stored: Json, calls: Json = (), finish_reason: str = "stop") -> Attributes:
        if not self.is_wanted or (stored in (None, "") and not calls):
            return {}
        parts = [] if stored in (None, "") else [{"type": "text", "content": self._text(stored)}]
        for call in calls[:50]:
            name, arguments = self.redact(call["name"]), redacted(call["arguments"], self.redact)
            parts.append({"type": "tool_call", "id": call["id"], "name": name})
            parts[-1]["arguments"] = arguments
        message = {"role": "assistant", "parts": parts, "finish_reason": finish_reason}
        return {"gen_ai.output.messages": dumps([message])}

    def _text(self, stored: Json) -> str:
        clean = redacted(plain(stored), self.redact)
        return clean if isinstance(clean, str) else dumps(clean)
