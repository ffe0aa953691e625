"""Adding up a Chat Completions stream, in each of the forms that compatible servers send."""

from __future__ import annotations

from quarterdeck.models.receiving import Assembly
from quarterdeck.values.codec import Json, dumps

# Where compatible servers put the reasoning that they want back with a turn's tool calls.
REASONING = (
    "reasoning_content",
    "reasoning",
    "reasoning_details",
    "thinking_blocks",
    "extra_content",
)
_CALL_FIELDS = ("id", "type", "index", "function")


def text_of(content: Json) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part.get("type") == "text")


def extras_of(call: Json) -> dict[str, Json]:
    return {k: v for k, v in call.items() if k not in _CALL_FIELDS and v is not None}


class Chunks(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._message: dict[str, Json] = {"tool_calls": []}
        self._choice: dict[str, Json] = {"message": self._message}
        self._open_calls: dict[Json, Json] = {}
        self._open_reasoning: dict[Json, Json] = {}

    def add(self, event: Json) -> str:
        # Usage is a running total wherever it comes more than once, so the last one stands.
        self.data |= {key: event[key] for key in ("model", "usage", "error") if event.get(key)}
        if usage := (event.get("x_groq") or {}).get("usage"):
            self.data.setdefault("usage", usage)
        if event.get("object") == "error":
            self.data["error"] = event
        choice = next((c for c in event.get("choices") or () if not c.get("index")), None)
        if choice is None:
            return ""
        self.data["choices"] = [self._choice]
        self._choice |= {key: choice[key] for key in ("finish_reason", "error") if choice.get(key)}
        self.complete = "finish_reason" in self._choice

        delta = choice.get("delta") or {}
        text = text_of(delta.get("content"))
        self._extend("content", text)
        for key in ("refusal", *REASONING):
            if key != "reasoning_details":
                self._extend(key, delta.get(key))
        for piece in delta.get("reasoning_details") or ():
            self._add_reasoning(piece)
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)
        return text

    def end(self) -> None:
        self.complete = self.closed = True

    def _extend(self, key: str, more: Json) -> None:
        if more is not None:
            so_far = self._message.get(key)
            self._message[key] = so_far + more if isinstance(so_far, str | list) else more

    def _add_reasoning(self, piece: Json) -> None:
        """A signature covers its whole block, so the pieces of a block must go back as one."""
        place = piece.get("index"), piece.get("type")
        block = self._open_reasoning.get(place)
        if block is None or "data" in piece:  # an encrypted block comes whole
            block = self._open_reasoning[place] = {}
            self._message.setdefault("reasoning_details", []).append(block)
        for key, value in piece.items():
            if key in ("text", "summary"):
                block[key] = block.get(key, "") + (value or "")
            elif value or key not in block:
                block[key] = value

    def _add_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        call = self._open_calls.get(piece.get("index"))
        # Some servers give every call index 0, or none: there a name under a new id starts a call.
        if call is None or (function.get("name") and piece.get("id") not in (None, "", call["id"])):
            call = {"id": piece.get("id"), "function": {"name": "", "arguments": ""}}
            self._open_calls[piece.get("index")] = call
            self._message["tool_calls"].append(call)
        call |= extras_of(piece)
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        more = function.get("arguments") or ""
        call["function"]["arguments"] += more if isinstance(more, str) else dumps(more)
