"""Whether a value stands in a text: as whole words, or as a complete numeral of the same value.

Users, models and tools write these texts, so all the work here is linear in their length.
"""

from __future__ import annotations

import decimal
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from quarterdeck.values.codec import shown, to_text

# Where a word may end after any letter: Thai, Lao, Myanmar, Khmer, kana, Han, and Hangul, whose
# particles are joined to the word before them.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0970-\u0dff"
_LETTER = rf"(?:(?![{_UNSPACED}])[^\W_]|[{_MARKS}])"
_WORD = re.compile(rf"(?=[^\d\W]|[\u0e00-\u17d3])[{_UNSPACED}]|{_LETTER}++|\d+")

NUMERAL = re.compile(r"\d++(?:[.,'’]\d++)*+")
_SPACED = re.compile(r"(?<![\d.,])\d{1,3}(?: \d{3})+(?:[.,]\d+)?(?!\d)")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([.,'’])\d{2,3}(?=\1))*([.,'’])\d{3}")
# What makes digits part of a code, as in W1001 or 12B7, or multiplies them, as in 5k.
_CODE_BEFORE = re.compile(rf"(?<!\b[A-Z]{{3}})(?<!\bRs)(?<={_LETTER})")
_CODE_AFTER = re.compile(r"[kKmM]\b|[A-Za-z]+\d")
_MINUS_BEFORE = re.compile(r"(?<![^\s(:=])[-−][$€£¥]?$")
_POINT_BEFORE = re.compile(r"(?<![\w.])\.$")

# Normalising sorts each run of combining marks in quadratic time, so a long run is done in pieces.
# Every such mark is outside ASCII and is no letter, except for two in half-width kana.
_MANY_MARKS = re.compile(r"((?:[^\w\x00-\x7f]|[\uff9e\uff9f]){32})")
# How many times over a search may read a text. Only a longer value than this can use them up, in a
# text that repeats it over and over inside other words. It then counts as not found.
_MOST_PASSES = 64
_UNROUNDED = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


class Term(NamedTuple):
    """A value as it is looked for: a number in its one spelling, or its words run together."""

    text: str
    is_number: bool

    @classmethod
    def of(cls, value: object) -> Term:
        number = as_number(value)
        if number is not None:
            return cls(_spelled(number), is_number=True)
        letters, _ = _run_together(_normal(text_of(value)))
        return cls(letters, is_number=False)


class _Letters(NamedTuple):
    """The words of each text run together, on a line of their own.

    `starts` has the offset of each text. `breaks` is 1 where a match may begin or end.
    """

    lines: str
    starts: list[int]
    breaks: bytearray


class WordIndex:
    """An index of some texts. A text is known by its place among them."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = [_normal(text) for text in texts]

    def has(self, term: Term) -> bool:
        return next(self.texts_with(term), None) is not None

    def texts_with(self, term: Term) -> Iterator[int]:
        """The texts in which the term stands."""
        if term.is_number:
            yield from self._numbers.get(term.text, ())
            return
        lines, starts, breaks = self._letters
        size = len(term.text)
        room = _MOST_PASSES * len(lines)
        at = lines.find(term.text) if size else -1
        while at >= 0 and room > 0:
            if breaks[at] and breaks[at + size]:
                yield bisect_right(starts, at) - 1
                at = lines.find("\n", at)
            else:
                room -= size
                at = breaks.find(1, at + 1)
            at = lines.find(term.text, at)

    def texts_equal_to(self, term: Term) -> Iterator[int]:
        """The texts that are the term and nothing more."""
        if term.is_number:
            yield from filter(self._bare_numerals.__contains__, self.texts_with(term))
            return
        lines, starts, _ = self._letters
        line = f"\n{term.text}\n"
        at = lines.find(line) if term.text else -1
        while at >= 0:
            yield bisect_right(starts, at + 1) - 1
            at = lines.find(line, at + len(line) - 1)

    @cached_property
    def _letters(self) -> _Letters:
        lines = [""]
        starts = []
        breaks = bytearray(1)
        for text in self._texts:
            starts.append(len(breaks))
            letters, its_breaks = _run_together(text)
            lines.append(letters)
            breaks += its_breaks
        return _Letters("\n".join([*lines, ""]), starts, breaks)

    @cached_property
    def _numbers(self) -> dict[str, list[int]]:
        # Keyed by text, since numbers can be chosen so that all of them have one hash.
        places: dict[str, list[int]] = {}
        for place, text in enumerate(self._texts):
            for number in {_spelled(each) for each in _numbers_in(text)}:
                places.setdefault(number, []).append(place)
        return places

    @cached_property
    def _bare_numerals(self) -> set[int]:
        return {at for at, text in enumerate(self._texts) if NUMERAL.fullmatch(text.strip(" -"))}


def text_of(value: object) -> str:
    return value if type(value) is str else to_text(shown(value))


def _normal(text: str) -> str:
    if text.isascii():
        return text
    pieces = (unicodedata.normalize("NFKC", piece) for piece in _MANY_MARKS.split(text))
    return "".join(pieces).replace("٫", ".").replace("٬", ",")


def _run_together(text: str) -> tuple[str, bytearray]:
    """The text's words as one, and for each offset in that, its end too, whether it is a break."""
    text = text.casefold()
    in_number = bytearray(len(text) + 1)  # 12.50 has two words, but neither stands alone
    for numeral in NUMERAL.finditer(text):
        if not numeral[0].isdecimal() and len(readings(numeral[0])) == 1:
            in_number[numeral.start() + 1 : numeral.end()] = b"\1" * (len(numeral[0]) - 1)
    words: list[str] = []
    breaks = bytearray(1)
    for found in _WORD.finditer(text):
        word = found[0]
        if words and word[0].isdecimal() and words[-1][-1].isdecimal():
            words.append(" ")  # 1 23 is not 12 3
            breaks.append(0)
        if not in_number[found.start()]:
            breaks[-1] = 1
        words.append(word)
        breaks += bytes(len(word))
        breaks[-1] = not in_number[found.end()]
    return "".join(words), breaks


def _numbers_in(text: str) -> Iterator[Decimal]:
    for pattern in (NUMERAL, _SPACED):
        for found in pattern.finditer(text):
            start = found.start()
            if _CODE_BEFORE.match(text, start) or _CODE_AFTER.match(text, found.end()):
                continue
            numeral = found[0].replace(" ", "'")
            near = max(start - 2, 0)
            if _POINT_BEFORE.search(text, near, start):
                numeral = f"0.{numeral}"
            is_negative = _MINUS_BEFORE.search(text, near, start)
            for number in readings(numeral):
                yield number.copy_negate() if is_negative else number


def _spelled(number: Decimal) -> str:
    return str(_UNROUNDED.normalize(number)) if number else "0"


def as_number(value: object) -> Decimal | None:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    number = Decimal(str(value))
    return number if number.is_finite() else None


def readings(numeral: str) -> list[Decimal]:
    """What a numeral is worth, or each of them if it is a list such as 1001,1002.

    A lone 1,234 has a thousands separator, and a lone 1.234 a decimal point.
    """
    if numeral.isdecimal():
        return [Decimal(numeral)]
    parts = re.split(r"\D", numeral)
    marks = re.findall(r"\D", numeral)
    if marks != ["."] and _is_grouped(numeral):
        return [Decimal("".join(parts))]
    whole, point, fraction = numeral.rpartition(marks[-1])
    is_decimal = point == "." or (point == "," and len(fraction) <= 3)
    if is_decimal and point not in whole and (len(marks) == 1 or _is_grouped(whole)):
        return [Decimal(f"{''.join(parts[:-1])}.{fraction}")]
    return [Decimal(part) for part in parts]


def _is_grouped(digits: str) -> bool:
    return _GROUPED.fullmatch(digits) is not None and len(set(re.findall(r"\D", digits))) == 1
