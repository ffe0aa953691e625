"""Matching the headings that people write to the columns that a reader wants."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def snake_case(heading: str) -> str:
    """`Case ID`, `caseId` and `CASE-ID` are all `case_id`."""
    spaced = _WORD_START.sub(" ", unicodedata.normalize("NFKC", heading))
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


def by_snake_case(data: Mapping[str, Any]) -> dict[str, Any]:
    return {snake_case(str(key)): value for key, value in data.items()}


def _squashed(heading: str) -> str:
    return snake_case(heading).replace("_", "")


class Columns:
    """The wanted columns, each with its spellings in order of preference."""

    def __init__(
        self, required: Iterable[str], optional: Iterable[str], aliases: Mapping[str, Sequence[str]]
    ) -> None:
        self.required = tuple(required)
        self._spellings = {
            name: [_squashed(spelling) for spelling in (name, *aliases.get(name, ()))]
            for name in (*self.required, *optional, *aliases)
        }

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
        taken = set(wanted.values())
        for place, heading in enumerate(headings):
            name = wanted.get(place) or snake_case(heading) or f"column_{place + 1}"
            while place not in wanted and name in taken:
                name = f"{name}_{place + 1}"
            names.append(name)
            taken.add(name)
        return names

    def found_in(self, headings: Sequence[str]) -> set[str]:
        squashed = {_squashed(heading) for heading in headings if len(heading) < 200}
        return {name for name, spellings in self._spellings.items() if squashed & {*spellings}}
