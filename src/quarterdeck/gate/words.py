"""Whether a value stands in a text: as the same words, or as a number of the same value.

Users, models and tools write these texts, so all the work here is linear in their length.
"""

from __future__ import annotations

import decimal
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from quarterdeck.core.lazy import on_first_use
from quarterdeck.gate.numerals import (
    CURRENCY_SIGN,
    LETTER,
    NUMERAL,
    UNSPACED,
    Number,
    as_number,
    numbers_in,
    readings,
)
from quarterdeck.values.codec import shown, to_text

_WORD = on_first_use(rf"(?=[^\d\W]|[\u0e00-\u17d3])[{UNSPACED}]|{LETTER}++|\d+")
_IS_UNSPACED = on_first_use(f"[{UNSPACED}]")
_AMOUNT = on_first_use(rf"(-?){CURRENCY_SIGN}?({NUMERAL.pattern})(?: ?{CURRENCY_SIGN})?")

# In an e-mail address, a URL or a handle, each mark matters.
_ADDRESS_MARK = re.compile(r"[@_]|\.[^\W\d_]{2}|://")
_AROUND_ADDRESS = r"\s<>()\[\]{}\"“”«»,;|、。「」"
_CHUNK = re.compile(f"[^{_AROUND_ADDRESS}]+")
_CHUNK_IN_UNSPACED = on_first_use(f"[^{_AROUND_ADDRESS}{UNSPACED}]+")
_LABEL = re.compile(r"\A[\w-]+[:=](?!//)")  # as in mailto:ada@example.com

# Long numbers that people type in groups, and tools take in one piece.
_PHONE_OR_CARD = re.compile(r"\+?\d{9,}")
_DIGIT_GROUPS = re.compile(r"(?<![\w.,])\+?\(?\d++(?:(?:\) ?| \(|[ -])\d++)++(?![.,]?\w)")
_IBAN = re.compile(r"[a-z]{2}[0-9]{2}[a-z0-9]{11,30}")
_IBAN_GROUPS = re.compile(r"\b(?=([a-z]{2}\d\d[a-z0-9]{0,30}(?:[ -][a-z0-9]{1,30}){0,8})\b)")

# Normalising sorts each run of combining marks in quadratic time, so a long run is done in pieces.
# Every such mark is outside ASCII and is no letter, except for two in half-width kana.
_MANY_MARKS = on_first_use(r"((?:[^\w\x00-\x7f]|[\uff9e\uff9f]){32})")
# Normalising would run these into the digits before them, and so make 52 of 5² and 11⁄2 of 1½.
_RAISED = on_first_use(r"(?<=\d)(?=[²³¹¼-¾⁰-₉⅐-⅟①-⒛])")
_INVISIBLE = on_first_use("[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
# How many times over a search may read a text. Only a longer value than this can use them up, in a
# text that repeats it over and over inside other words. It then counts as not found.
_MOST_PASSES = 64
_UNROUNDED = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


class Term(NamedTuple):
    """A value as it is looked for: a number in its one spelling, or its words."""

    text: str
    is_number: bool = False
    exact: frozenset[str] = frozenset()  # its addresses and currency signs
    numeral: str = ""  # if it is an amount or an id, given as text
    account: str = ""  # if it is an IBAN, a phone number or a card's, which may be typed in groups

    @classmethod
    def of(cls, value: object) -> Term:
        number = as_number(value)
        if number is not None:
            return cls(_spelled(number), is_number=True)
        raw = text_of(value)
        text = _normal(raw).strip()
        letters, _ = _run_together(text)
        # The tool gets the value as it is, so a look-alike of an address's letter will not do.
        addresses = map(_address, filter(_ADDRESS_MARK.search, _CHUNK.findall(raw)))
        amount = _AMOUNT().fullmatch(text)
        is_amount = amount is not None and len(readings(amount[2])) == 1
        return cls(
            letters,
            exact=frozenset([*addresses, *re.findall(CURRENCY_SIGN, text)]),
            numeral=amount[1] + amount[2] if amount and is_amount else "",
            account=_account(text),
        )


class _Letters(NamedTuple):
    """The words of each text run together, on a line of their own.

    `starts` has the offset of each text. `breaks` is 1 where a match may begin or end.
    """

    lines: str
    starts: list[int]
    breaks: bytearray


class WordIndex:
    """An index of some values, each of which is read as a text and known by its place."""

    def __init__(self, values: Iterable[object]) -> None:
        self._values = list(values)
        self._texts = [_normal(text_of(value)) for value in self._values]

    def has(self, term: Term) -> bool:
        return next(self.texts_with(term), None) is not None

    def texts_with(self, term: Term) -> Iterator[int]:
        """The texts in which the term stands."""
        if term.is_number:
            yield from self._numbers.get(term.text, ())
            return
        in_groups = self._accounts.get(term.account, {}) if term.account else {}
        yield from in_groups
        for place in self._texts_with_words(term.text):
            is_sure = not term.numeral or place in self._numerals.get(term.numeral, ())
            if is_sure and place not in in_groups and self._has_exact(place, term):
                yield place

    def texts_equal_to(self, term: Term) -> Iterator[int]:
        """The texts that are the term and nothing more."""
        if term.is_number:
            yield from filter(self._bare_numerals.__contains__, self.texts_with(term))
            return
        lines, starts, _ = self._letters
        line = f"\n{term.text}\n"
        at = lines.find(line) if term.text else -1
        while at >= 0:
            place = bisect_right(starts, at + 1) - 1
            if self._has_exact(place, term):
                yield place
            at = lines.find(line, at + len(line) - 1)

    def _texts_with_words(self, words: str) -> Iterator[int]:
        lines, starts, breaks = self._letters
        size = len(words)
        room = _MOST_PASSES * len(lines)
        at = lines.find(words) if size else -1
        while at >= 0 and room > 0:
            if breaks[at] and breaks[at + size]:
                yield bisect_right(starts, at) - 1
                at = lines.find("\n", at)
            else:
                room -= size
                at = breaks.find(1, at + 1)
            at = lines.find(words, at)

    def _has_exact(self, place: int, term: Term) -> bool:
        return all(place in self._exact.get(part, ()) for part in term.exact)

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
    def _found_numbers(self) -> list[list[Number]]:
        found = []
        for value, text in zip(self._values, self._texts, strict=True):
            number = as_number(value)  # a field that is the number 1.125 leaves no doubt
            found.append(list(numbers_in(text)) if number is None else [Number(text, number)])
        return found

    @cached_property
    def _numbers(self) -> dict[str, dict[int, None]]:
        # Keyed by text, since numbers can be chosen so that all of them have one hash.
        return self._index(lambda at: (_spelled(each.value) for each in self._found_numbers[at]))

    @cached_property
    def _numerals(self) -> dict[str, dict[int, None]]:
        return self._index(lambda at: (each.written for each in self._found_numbers[at]))

    @cached_property
    def _exact(self) -> dict[str, dict[int, None]]:
        return self._index(lambda at: _exact_in(text_of(self._values[at]), self._texts[at]))

    @cached_property
    def _accounts(self) -> dict[str, dict[int, None]]:
        return self._index(lambda at: _accounts_in(self._texts[at]))

    @cached_property
    def _bare_numerals(self) -> set[int]:
        return {at for at, text in enumerate(self._texts) if NUMERAL.fullmatch(text.strip(" -"))}

    def _index(self, keys_at: Callable[[int], Iterable[str]]) -> dict[str, dict[int, None]]:
        """For each key, the places that have it, as a set in order."""
        places: dict[str, dict[int, None]] = {}
        for place in range(len(self._texts)):
            for key in keys_at(place):
                places.setdefault(key, {})[place] = None
        return places


def text_of(value: object) -> str:
    return value if type(value) is str else to_text(shown(value))


def _normal(text: str) -> str:
    if text.isascii():
        return text
    text = _RAISED().sub("⁄", _INVISIBLE().sub("", text)).replace("´", "'")
    text = "".join(unicodedata.normalize("NFKC", piece) for piece in _MANY_MARKS().split(text))
    text = _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)
    return text.replace("٫", ".").replace("٬", ",")


def _run_together(text: str) -> tuple[str, bytearray]:
    """The text's words as one, and for each offset in that, its end too, whether it is a break.

    A space stays between two letters or two digits. So "a da" is not "ada", nor "1 23" "12 3",
    but "SW1A 1AA" is "SW1A1AA".
    """
    text = text.casefold()
    in_number = bytearray(len(text) + 1)  # 12.50 has two words, but neither stands alone
    for numeral in NUMERAL.finditer(text):
        if not numeral[0].isdecimal() and len(readings(numeral[0])) == 1:
            in_number[numeral.start() + 1 : numeral.end()] = b"\1" * (len(numeral[0]) - 1)
    words: list[str] = []
    breaks = bytearray(1)
    for found in _WORD().finditer(text):
        word = found[0]
        start = found.start()
        if words and _would_merge(words[-1][-1], word[0]):
            words.append(text[start - 1] if in_number[start] else " ")
            breaks.append(0)
        if not in_number[start]:
            breaks[-1] = 1
        words.append(word)
        breaks += bytes(len(word))
        breaks[-1] = not in_number[found.end()]
    return "".join(words), breaks


def _would_merge(last: str, first: str) -> bool:
    return last.isdecimal() == first.isdecimal() and not _IS_UNSPACED().search(last + first)


def _exact_in(raw: str, normal: str) -> Iterator[str]:
    yield from re.findall(CURRENCY_SIGN, normal)
    for text in {raw, normal}:
        chunks = {*_CHUNK.findall(text), *_CHUNK_IN_UNSPACED().findall(text)}
        for chunk in filter(_ADDRESS_MARK.search, chunks):
            bare = chunk.lstrip("'‘*`:").rstrip("'’*`.:!?")
            yield from map(_address, {chunk, bare, _LABEL.sub("", bare)})


def _address(chunk: str) -> str:
    """Only a URL's path keeps its case. Its scheme is compared as a word."""
    host, slash, path = re.sub(r"(?i)\Ahttps?://", "", chunk).rstrip("./").partition("/")
    return host.lower() + slash + path


def _account(text: str) -> str:
    if _PHONE_OR_CARD.fullmatch(text):
        return text
    iban = text.replace(" ", "").lower()
    if not _IBAN.fullmatch(iban):
        return ""
    # The check digits tell an IBAN from other words, and from a part of one.
    digits = "".join(str(int(each, 36)) for each in iban[4:] + iban[:4])
    return iban if int(digits) % 97 == 1 else ""


def _accounts_in(text: str) -> Iterator[str]:
    for groups in _DIGIT_GROUPS.findall(text):
        number = re.sub(r"[ ()-]", "", groups)
        yield from (number, number.lstrip("+"))
    for groups in _IBAN_GROUPS.findall(text.lower()):
        # The word after an IBAN looks like one more group, so it may end after any.
        yield from accumulate(re.split("[ -]", groups))


def _spelled(number: Decimal) -> str:
    return str(_UNROUNDED.normalize(number)) if number else "0"
