"""Whether a value stands in a text: as whole words, or as a complete numeral of the same value."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from quarterdeck.values.codec import encode, to_text

# Where a word may end after any letter: Thai, Lao, Myanmar, Khmer, kana, Han, and Hangul, whose
# particles are joined to the word before them.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0970-\u0dff"
_LETTER = rf"(?:(?![{_UNSPACED}])[^\W_]|[{_MARKS}])"
_WORD = re.compile(rf"(?=[^\d\W]|[\u0e00-\u17d3])[{_UNSPACED}]|{_LETTER}+|\d+")

NUMERAL = re.compile(r"\d+(?:[.,'’]\d+)*")
_SPACED = re.compile(r"(?<![\d.,])\d{1,3}(?: \d{3})+(?:[.,]\d+)?(?!\d)")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([.,'’])\d{2,3}(?=\1))*([.,'’])\d{3}")
# What makes digits part of a code, as in W1001 or 12B7, or multiplies them, as in 5k.
_CODE_BEFORE = re.compile(rf"(?<!\b[A-Z]{{3}})(?<!\bRs)(?<={_LETTER})")
_CODE_AFTER = re.compile(r"[kKmM]\b|[A-Za-z]+\d")
_MINUS_BEFORE = re.compile(r"(?<![^\s(:=])[-−][$€£¥]?$")
_POINT_BEFORE = re.compile(r"(?<![\w.])\.$")


class _Run(NamedTuple):
    """A text's words run together, and the offsets at which a match may begin or end."""

    letters: str
    breaks: set[int]


class Words:
    def __init__(self, text: str) -> None:
        self._text = unicodedata.normalize("NFKC", text).replace("٫", ".").replace("٬", ",")

    def has(self, value: object) -> bool:
        if (number := as_number(value)) is not None:
            return number in self._numbers
        wanted, (letters, breaks) = Words(to_text(encode(value)))._run.letters, self._run
        at = letters.find(wanted) if wanted else -1
        while at >= 0 and not (at in breaks and at + len(wanted) in breaks):
            at = letters.find(wanted, at + 1)
        return at >= 0

    def is_just(self, value: object) -> bool:
        """Whether the text is the value and nothing more."""
        if as_number(value) is not None:
            return self.has(value) and NUMERAL.fullmatch(self._text.strip(" -")) is not None
        return self.has(value) and self._run.letters == Words(to_text(encode(value)))._run.letters

    @cached_property
    def _run(self) -> _Run:
        text = self._text.casefold()
        inside = {
            at
            for numeral in NUMERAL.finditer(text)
            if not numeral[0].isdecimal() and len(readings(numeral[0])) == 1
            for at in range(numeral.start() + 1, numeral.end())
        }
        parts: list[str] = []
        length, breaks = 0, set()
        for word in _WORD.finditer(text):
            if parts and parts[-1][-1].isdecimal() and word[0][0].isdecimal():
                parts.append(" ")  # 1 23 is not 12 3
                length += 1
            if word.start() not in inside:
                breaks.add(length)
            parts.append(word[0])
            length += len(word[0])
            if word.end() not in inside:
                breaks.add(length)
        return _Run("".join(parts), breaks)

    @cached_property
    def _numbers(self) -> set[Decimal]:
        text, numbers = self._text, set()
        for found in (*NUMERAL.finditer(text), *_SPACED.finditer(text)):
            start, numeral = found.start(), found[0].replace(" ", "'")
            if _CODE_BEFORE.match(text, start) or _CODE_AFTER.match(text, found.end()):
                continue
            near = max(start - 2, 0)
            numeral = f"0.{numeral}" if _POINT_BEFORE.search(text, near, start) else numeral
            is_negative = _MINUS_BEFORE.search(text, near, start)
            numbers |= {n.copy_negate() if is_negative else n for n in readings(numeral)}
        return numbers


def as_number(value: object) -> Decimal | None:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    number = Decimal(str(value))
    return number if number.is_finite() else None


def readings(numeral: str) -> list[Decimal]:
    """What a numeral is worth, or each of them if it is a list such as 1001,1002.

    A lone 1,234 has a thousands separator, and a lone 1.234 a decimal point.
    """
    parts, marks = re.split(r"\D", numeral), re.findall(r"\D", numeral)
    if not marks or (marks != ["."] and _is_grouped(numeral)):
        return [Decimal("".join(parts))]
    whole, point, fraction = numeral.rpartition(marks[-1])
    is_decimal = point == "." or (point == "," and len(fraction) <= 3)
    if is_decimal and point not in whole and (len(marks) == 1 or _is_grouped(whole)):
        return [Decimal(f"{''.join(parts[:-1])}.{fraction}")]
    return [Decimal(part) for part in parts]


def _is_grouped(digits: str) -> bool:
    return _GROUPED.fullmatch(digits) is not None and len(set(re.findall(r"\D", digits))) == 1
