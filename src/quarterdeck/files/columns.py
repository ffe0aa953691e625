"""Matching the headings that people write to the columns that a reader wants."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from quarterdeck.files.text import BadFile

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


@lru_cache(maxsize=1024)
def snake_case(heading: str) -> str:
    """`Case ID`, `caseId` and `CASE-ID` are all `case_id`."""
    spaced = _WORD_START.sub(" ", unicodedata.normalize("NFKC", heading))
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


def by_snake_case(data: Mapping[str, Any]) -> dict[str, Any]:
    return {snake_case(str(key)): value for key, value in data.items()}


def _squashed(heading: str) -> str:
    return snake_case(heading).replace("_", "")


class MissingColumn(BadFile):
    """A table lacks a column that its reader needs."""


class Columns:
    """The wanted columns, each with its spellings in order of preference.

    A column in `headings` has only the heading given there, which no other column then has.
    """

    def __init__(
        self,
        required: Iterable[str],
        optional: Iterable[str],
        aliases: Mapping[str, Sequence[str]],
        headings: Mapping[str, str],
    ) -> None:
        self.required = tuple(required)
        self.headings = headings
        named = {name: [_squashed(heading)] for name, heading in headings.items()}
        self._spellings: dict[str, list[str]] = {}
        for name in (*self.required, *optional, *aliases):
            spellings = map(_squashed, (name, *aliases.get(name, ())))
            self._spellings[name] = [each for each in spellings if [each] not in named.values()]
        self._spellings |= named

    def names(self, headings: Sequence[str]) -> list[str]:
        """A distinct name for each heading. Raises ValueError if a wanted column comes twice."""
        squashed = [_squashed(heading) for heading in headings]
        wanted: dict[int, str] = {}
        for name, spellings in self._spellings.items():
            spelling = next((s for s in spellings if s in squashed), None)
            places = [n for n, s in enumerate(squashed) if s == spelling]
            if len(places) > 1:
                first, second = (headings[n].strip() for n in places[:2])
                raise ValueError(f"{first!r} and {second!r} both give {name}. Remove one.")
            if places and (places[0] not in wanted or spelling == spellings[0]):
                wanted[places[0]] = name
        names = []
        taken = {*wanted.values(), *self.headings}
        for place, heading in enumerate(headings):
            name = wanted.get(place) or snake_case(heading) or f"column_{place + 1}"
            while place not in wanted and name in taken:
                name = f"{name}_{place + 1}"
            names.append(name)
            taken.add(name)
        return names

    def lacking(self, names: Iterable[str], headings: Sequence[str]) -> str:
        """Words for the columns of these names, which are not among the headings."""
        missing = " or ".join(self.headings.get(name, name) for name in names)
        seen = ", ".join(repr(heading.strip()[:30]) for heading in headings[:20])
        return f"no column {missing}; it has {seen}."

    def found_in(self, headings: Sequence[str]) -> set[str]:
        squashed = {_squashed(heading) for heading in headings if len(heading) < 200}
        return {name for name, spellings in self._spellings.items() if squashed & {*spellings}}
