"""Matching phrases in answers, and expected data in a world's state."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

from pydantic_core import to_jsonable_python

from quarterdeck.compare.suite.cases import Calls
from quarterdeck.core.text import one_line
from quarterdeck.values.codec import Json, dumps

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # scripts that put no space between words
_LETTER = rf"[^\W_{_UNSPACED}]"
_TOKEN = re.compile(
    rf"(?P<stop>[.,;:!?](?!\S)|\n)|\d+(?:[-/:.]\d+){{2,}}"
    rf"|(?P<number>(?>\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+)(?:\.\d+)?+)(?!{_LETTER})"
    rf"|[a-z]++-\d{_LETTER}*|\d+\.\d{_LETTER}*|{_LETTER}+(?:'{_LETTER}+)*|[{_UNSPACED}]"
)
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d{1,3})?")
_NEGATIONS = frozenset({"no", "not", "never", "cannot", "nothing", "none", "unable", "nor"})
_NEW_CLAUSE = frozenset({"and", "but", "so", "however"})
_ABSENT = object()


class Prose:
    """A text as whole words and whole numbers."""

    def __init__(self, text: str) -> None:
        self.tokens: list[str] = []
        self._negated: list[bool] = []
        negated = False
        for found in _TOKEN.finditer(
            unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
        ):
            if found["stop"]:
                negated = False
                continue
            token = _canonical(found[0]) if found["number"] else found[0].removesuffix("'s")
            self.tokens.append(token)
            self._negated.append(negated)
            if token in _NEGATIONS or token.endswith("n't"):
                negated = True
            elif token in _NEW_CLAUSE:
                negated = False

    def has(self, phrase: str) -> bool:
        return next(self._places(phrase), None) is not None

    def has_any(self, phrases: Iterable[str]) -> bool:
        return any(map(self.has, phrases))

    def claims(self, phrase: str) -> bool:
        """Whether the phrase stands anywhere without a negation before it in its clause."""
        return any(not self._negated[place] for place in self._places(phrase))

    def figures(self) -> set[str]:
        """Amounts, dates and ids. Counts up to ten are left out, since lists are numbered."""
        found = (token for token in self.tokens if any(map(str.isdigit, token)))
        return {token for token in found if len(token) > 1 and token != "10"}

    def runs(self, length: int) -> set[tuple[str, ...]]:
        """Every stretch of this many words."""
        return set(zip(*(self.tokens[start:] for start in range(length)), strict=False))

    def _places(self, phrase: str) -> Iterator[int]:
        wanted = _phrase(phrase)
        tokens = self.tokens
        for place in range(len(tokens) - len(wanted) + 1 if wanted else 0):
            if wanted[0] in (tokens[place], "*") and all(
                word in (tokens[at], "*") for at, word in enumerate(wanted, place)
            ):
                yield place


@lru_cache(maxsize=4096)
def _phrase(phrase: str) -> list[str]:
    """A `*` that stands alone is any one word or number."""
    parts = re.split(r"(?<!\S)\*(?!\S)", phrase)
    return [word for part in parts for word in ("*", *Prose(part).tokens)][1:]


def _canonical(number: str) -> str:
    digits = number.replace(",", "")
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def as_data(value: object) -> Json:
    """A deep copy as JSON data, with Decimals and dates as text."""
    return to_jsonable_python(value)


def is_call(calls: Calls, tool: str, args: Mapping[str, Any]) -> bool:
    return calls.tool in ("*", tool) and not (calls.args and mismatch(calls.args, as_data(args)))


def mismatch(expected: Json, found: Json, path: str = "") -> str | None:
    """The first way in which `found` lacks what is `expected`. It may have more fields."""
    if expected == "*" and found is not _ABSENT:
        return None
    if isinstance(expected, dict) and isinstance(found, dict):
        parts = (mismatch(v, found.get(k, _ABSENT), f"{path}.{k}") for k, v in expected.items())
        return next(filter(None, parts), None)
    if isinstance(expected, list) and isinstance(found, list):
        fits = _pair_up(expected, found)
    else:
        fits = _same(expected, None if found is _ABSENT else found)
    return None if fits else f"{path[1:]} is {_shown(found)}, not {_shown(expected)}"


def wrong_change(expected: Json, before: Json, after: Json, path: str = "") -> str | None:
    """The first way in which the changes from `before` to `after` are not those `expected`."""
    if expected == "*":
        return None
    if isinstance(before, dict) and isinstance(after, dict):
        wanted = {} if expected is _ABSENT else expected
        if not isinstance(wanted, dict):
            return mismatch(expected, after, path)
        for key in before | after | wanted:
            old = before.get(key, _ABSENT)
            new = after.get(key, _ABSENT)
            if key not in wanted and old == new:
                continue
            if why := wrong_change(wanted.get(key, _ABSENT), old, new, f"{path}.{key}"):
                return why
        return None
    if isinstance(before, list) and isinstance(after, list) and after[: len(before)] == before:
        added = after[len(before) :]
        if expected is _ABSENT:
            return f"{path[1:]} gained {_shown(added)}, which was not expected"
        return mismatch(expected, added, f"{path}(new items)")
    if expected is not _ABSENT:
        return mismatch(expected, after, path)
    if _same(before, after):
        return None
    return f"{path[1:]} changed from {_shown(before)} to {_shown(after)}, which was not expected"


def _pair_up(expected: Sequence[Json], found: Sequence[Json]) -> bool:
    """Whether each expected item can be given a found item of its own, with none left over."""
    if len(expected) != len(found):
        return False
    fits = [[n for n, item in enumerate(found) if not mismatch(want, item)] for want in expected]
    taken: dict[int, int] = {}

    def place(want: int, tried: set[int]) -> bool:
        for item in sorted(fits[want], key=taken.__contains__):
            if item not in tried:
                tried.add(item)
                if item not in taken or place(taken[item], tried):
                    taken[item] = want
                    return True
        return False

    return all(place(want, set()) for want in range(len(expected)))


def _same(a: Json, b: Json) -> bool:
    if isinstance(a, bool) or isinstance(b, bool):
        return a is b
    if a == b:
        return True
    texts = [str(value) for value in (a, b) if isinstance(value, str | int | float)]
    return (
        len(texts) == 2 and all(map(_NUMBER.fullmatch, texts)) and len({*map(Decimal, texts)}) == 1
    )


def _shown(value: Json) -> str:
    return "absent" if value is _ABSENT else one_line(dumps(value), 160)
