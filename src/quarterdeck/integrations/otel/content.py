"""The one way by which users' and models' words reach a span, and what is taken out of them."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass

from quarterdeck.core.errors import UsageError
from quarterdeck.core.secrets import HIDDEN, without_keys
from quarterdeck.core.text import utf8_safe
from quarterdeck.integrations.otel.instruments import Attributes
from quarterdeck.values.codec import Json, dumps, loads, plain

Rule = str | re.Pattern[str] | Callable[[str], str]

_ROOM = 8000  # characters of one value
_OVERLAP = 500  # read past a cut, so that what it splits is still recognised
_EMAIL = re.compile(r"(?<![\w.%+'-])[\w.%+'-]+(?:@|%40)[\w-]+(?:\.[\w-]+)+")
_DIGIT_GROUPS = re.compile(r"\d+(?:[ .\u00a0\u2010-\u2015-]{1,3}\d+)*")
_SECRET_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase)|secret|token|(?:api|access|private|secret)[_-]?key|authorization"
    r"|cvv|cvc)$",
    re.IGNORECASE,
)


class Redactor:
    """Replaces keys, email addresses, card numbers, and whatever your own rules match.

    A rule is a regular expression, or a function from text to text.

    A card number is one that passes its check digit. Fields with names such as `password` or
    `api_key` are hidden whole.
    """

    def __init__(self, *rules: Rule) -> None:
        self._rules = [_as_function(rule) for rule in rules]

    def __call__(self, text: str) -> str:
        """If a rule fails, the whole text is withheld."""
        try:
            text = without_keys(text)
            for rule in self._rules:
                text = rule(text)
            text = _EMAIL.sub("[email]", utf8_safe(text))
        except Exception:
            return "[withheld: a redaction rule failed]"
        return _DIGIT_GROUPS.sub(_without_cards, text)


def redacted(data: Json, redact: Callable[[str], str]) -> Json:
    """Plain data with every string, name and number redacted, and cut to a size fit for a span."""
    room = _ROOM

    def text(value: str) -> str:
        nonlocal room
        window = max(room, 0) + _OVERLAP
        clean = redact(value[:window])
        if len(value) > window:
            clean = f"{clean[:-_OVERLAP]}…"
        room -= len(clean) + 8
        return clean

    def walk(value: Json) -> Json:
        nonlocal room
        if isinstance(value, str):
            # JSON inside a string hides field names and escapes from the patterns.
            if value[:1] in ("{", "[") and len(value) < 100 * _ROOM:
                with contextlib.suppress(ValueError, RecursionError):
                    return walk(loads(value))
            return text(value)
        if type(value) in (int, float):
            return value if (clean := text(str(value))) == str(value) else clean
        room -= 8
        if isinstance(value, list):
            items = [walk(item) for item in value if room > 0]
            return items if len(items) == len(value) else [*items, "…"]
        if isinstance(value, dict):
            kept = [
                (text(name), HIDDEN if _SECRET_NAME.search(name[-40:]) else walk(item))
                for name, item in value.items()
                if room > 0
            ]
            return dict(kept if len(kept) == len(value) else [*kept, ("…", "…")])
        return value

    return walk(data)


def _as_function(rule: Rule) -> Callable[[str], str]:
    if callable(rule):
        return rule
    try:
        pattern = re.compile(rule)
    except (re.error, TypeError) as error:
        raise UsageError(
            f"A redaction rule is a regular expression or a function, and {rule!r:.80} is "
            f"neither ({error})."
        ) from None
    return lambda text: pattern.sub("[redacted]", text)


def _without_cards(match: re.Match[str]) -> str:
    """A card number may stand among other numbers, such as its expiry date."""
    groups = re.findall(r"\d+", match[0])
    for first in range(len(groups)):
        digits = ""
        for group in groups[first : first + 19]:
            digits += group
            if 13 <= len(digits) <= 19 and _passes_luhn(digits):
                return "[card]"
    return match[0]


def _passes_luhn(digits: str) -> bool:
    doubled = (sum(divmod(int(digit) * 2, 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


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
            name = self.redact(call["name"])
            arguments = redacted(call["arguments"], self.redact)
            parts.append({"type": "tool_call", "id": call["id"], "name": name})
            parts[-1]["arguments"] = arguments
        message = {"role": "assistant", "parts": parts, "finish_reason": finish_reason}
        return {"gen_ai.output.messages": dumps([message])}

    def _text(self, stored: Json) -> str:
        clean = redacted(plain(stored), self.redact)
        return clean if isinstance(clean, str) else dumps(clean)
