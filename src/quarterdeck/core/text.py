"""Keeping users' and models' text as text, wherever it goes."""

from __future__ import annotations

import re
from decimal import Decimal

from quarterdeck.core.errors import UsageError

LONGEST_RESULT = 50_000
"""The most characters that a model is shown of one result. Each later call pays for them again."""

_MOST_PLACES = 60
_SURROGATE = re.compile("[\ud800-\udfff]")
# C0 and C1 controls except tab and newline, and the overrides that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_DATA_TAG = re.compile(r"<(?=\s*+/?\s*+data\b)", re.IGNORECASE)
_WORD_BREAK = re.compile(r"[_.-]|(?<=[a-z])(?=[A-Z])")


def utf8_safe(text: str) -> str:
    """The journal keeps a lone surrogate; text that leaves as UTF-8 has U+FFFD in its place."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Text for a terminal: control characters, which could drive it, become U+FFFD."""
    return _CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))


def one_line(text: str, width: int) -> str:
    """A printable single line of at most `width` characters."""
    line = " ".join(printable(text[: width * 4]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def shortened(text: str, length: int = LONGEST_RESULT) -> str:
    """The text in at most `length` characters: its start and its end, and how much is left out."""
    if len(text) <= length:
        return text
    gap = "\n(… cut here: {:,} characters are left out …)\n"
    kept = length - len(gap.format(len(text)))
    end = kept // 4
    return text[: kept - end] + gap.format(len(text) - kept) + text[-end:]


def in_words(name: str) -> str:
    """A name from code as plain words: `cancel_order` and `cancelOrder` are "cancel order"."""
    return " ".join(_WORD_BREAK.sub(" ", name).lower().split())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def figure(number: float | Decimal) -> str:
    """A number to the last digit, as people write it: a model's 480.0 is 480."""
    exact = Decimal(str(number))
    is_short = abs(exact.adjusted()) < _MOST_PLACES  # 1E+999999 would fill a megabyte
    return (f"{exact:f}" if is_short else str(exact)).removesuffix(".0")


def labelled(source: str, text: str) -> str:
    """Mark text as data from `source`, in a block that the text cannot close."""
    label = source.replace('"', "'").replace("<", "(").replace(">", ")")
    return f'<data from="{label}">\n{_DATA_TAG.sub("&lt;", text)}\n</data>'


def check_name(name: object, what: str, error: type[UsageError] = UsageError) -> str:
    """Names and ids are any visible text of up to 200 characters."""
    if not isinstance(name, str) or not name.strip() or len(name) > 200 or _CONTROL.search(name):
        raise error(
            f"{what} must be text of 1 to 200 characters with no control characters, "
            f"not {name!r:.80}."
        )
    return name
