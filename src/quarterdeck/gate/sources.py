"""Where the values of a call appear: in the user's words, the caller, a read or an edit."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

from quarterdeck.core.lazy import on_first_use
from quarterdeck.core.results import Source
from quarterdeck.gate.numerals import CURRENCY_SIGN, NUMERAL, readings
from quarterdeck.gate.words import Term, WordIndex, text_of
from quarterdeck.journal.evidence import leaves
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, Item, result_of
from quarterdeck.tools.context import Arguments
from quarterdeck.tools.keys import all_keys, chosen_keys
from quarterdeck.tools.subjects import named_ids
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, decode, dumps

_MOST_PARTS = 50
_MOST_READS = 3
_LONGEST_FIELD = 200
_QUICK = 4000  # characters; fewer are searched in about a millisecond, and need no thread
_CURRENCY = rf"(?:{CURRENCY_SIGN}|\b[A-Z]{{3}}\b)"
_SUM_OF_MONEY = on_first_use(
    rf"{_CURRENCY} ?({NUMERAL.pattern})|(?<![\d.,'’])({NUMERAL.pattern}) ?{_CURRENCY}(?! ?\d)"
)


class SourceIndex:
    """Finds values in one run's messages and reads, each of which it indexes once.

    Long work is done on a thread. Arguments, callers and results are given as they are stored.
    """

    def __init__(self) -> None:
        self._said: dict[str, WordIndex] = {}
        self._stored: dict[int, _Fields] = {}
        self._searching = asyncio.Lock()  # or parallel calls would each index the same read

    async def not_given(self, tool: Tool, args: Json, said: Sequence[str]) -> list[str]:
        """Those of the tool's `from_user` arguments that do not stand in the user's words."""
        if not tool.from_user:
            return []

        def search() -> list[str]:
            return absent(tool, tool.from_user, decode(args), self._words_of(said))

        if len(dumps(args)) + sum(map(len, said)) < _QUICK:
            return search()
        async with self._searching:
            return await asyncio.to_thread(search)

    async def sources_of(
        self, tool: Tool, args: Json, said: Sequence[str], record: Record, call: CallSlot
    ) -> dict[str, tuple[Source, ...]]:
        """For each argument, the places of each of its first 50 keys and first 50 values."""
        reads = [(read, result_of(read.result).data) for read in record.reads if read.result]
        approvals = list(call.approvals)

        def search() -> dict[str, tuple[Source, ...]]:
            values = decode(args)
            ids = _ids_in(values)
            editors = _editors(tool, approvals)
            places = _Places(
                said=self._words_of(said),
                caller=self._fields_of(record.caller),
                reads=[
                    _Read(read.name, self._fields_of(result), _stated_sum(read, result, ids))
                    for read, result in reversed(reads)
                ],
            )
            found = {}
            for name, value in values.items():
                found[name] = tuple(places.of(_parts(tool, name, value), editors.get(name, {})))
            return found

        async with self._searching:
            return await asyncio.to_thread(search)

    def _words_of(self, said: Sequence[str]) -> list[WordIndex]:
        for text in said:
            if text not in self._said:
                self._said[text] = WordIndex([text])
        return [self._said[text] for text in said]

    def _fields_of(self, stored: Json) -> _Fields:
        if id(stored) not in self._stored:
            self._stored[id(stored)] = _Fields(stored)
        return self._stored[id(stored)]


def absent(
    tool: Tool, names: Iterable[str], args: Arguments, texts: Sequence[WordIndex]
) -> list[str]:
    """Those of the named arguments that have a key or a value which stands in none of the texts."""

    def all_stand(name: str) -> bool:
        value = args.get(name)
        found = set()
        for _, leaf in chain(_parts_of_keys(chosen_keys(tool, name, value)), leaves(value)):
            term = Term.of(leaf)
            if term not in found and not any(words.has(term) for words in texts):
                return False
            found.add(term)
        return True

    return [name for name in names if not all_stand(name)]


def _parts(tool: Tool, name: str, value: object) -> Iterator[tuple[str, object]]:
    """The keys and values of an argument that are traced, each with its path."""
    keys = islice(_parts_of_keys(chosen_keys(tool, name, value)), _MOST_PARTS)
    return chain(keys, islice(leaves(value), _MOST_PARTS))


def _editors(tool: Tool, approvals: Iterable[Item]) -> dict[str, dict[str, str]]:
    """For each argument, who last changed each of its parts. What they left alone is not theirs."""
    found: dict[str, dict[str, str]] = {}
    for item in approvals:
        if item.decision is None or item.edited is None:
            continue
        before = decode(item.shown.data)
        for name, value in decode(item.edited.data).items():
            # By value, since taking one entry out of a list moves those after it.
            had = {Term.of(leaf) for _, leaf in _parts(tool, name, before.get(name))}
            for part, leaf in _parts(tool, name, value):
                if Term.of(leaf) not in had:
                    found.setdefault(name, {})[part] = item.decision["by"]
    return found


def _ids_in(args: Arguments) -> set[str]:
    return {value for _, value in named_ids(args, "")}


def _stated_sum(read: CallSlot, result: Json, ids: set[str]) -> Term | None:
    """The only sum of money in a tool's own sentences, if it was asked about one of these ids.

    A tool that answers in sentences has no field for an amount to be. A sum that was planted in
    them would stand beside the true one, and one that the model gave the tool is only an echo.
    """
    if not isinstance(result, str):
        return None
    asked = decode(read.args.data)
    if ids.isdisjoint(_ids_in(asked)):
        return None
    numerals = (before or after for before, after in _SUM_OF_MONEY().findall(result))
    sums = {Term.of(value) for numeral in numerals for value in readings(numeral)}
    if len(sums) != 1 or WordIndex(leaf for _, leaf in leaves(asked)).has(only := sums.pop()):
        return None
    return only


def _parts_of_keys(keys: Iterable[tuple[str, object]]) -> Iterator[tuple[str, object]]:
    """A key's path differs from its value's, so that neither's source is shown for the other."""
    for path, key in keys:
        for _, leaf in leaves(key):
            yield f"{path} (key)", leaf


class _Fields:
    """The texts inside a stored value, and the path to each."""

    def __init__(self, stored: Json) -> None:
        self._stored = stored  # while it is held, no other value can get its id
        self.paths: list[str] = []
        data = decode(stored)
        first_paths: dict[str, str] = {}  # rows repeat their keys, which are indexed once
        for path, key in _parts_of_keys(all_keys(data)):
            first_paths.setdefault(text_of(key), path)
        values = []
        for path, leaf in chain(leaves(data), ((path, key) for key, path in first_paths.items())):
            self.paths.append(path[:_LONGEST_FIELD])
            values.append(leaf)
        self.words = WordIndex(values)


class _Read(NamedTuple):
    tool: str
    fields: _Fields
    stated_sum: Term | None


class _Places:
    """All that one call's values may have come from. The newest read is first."""

    def __init__(self, said: Sequence[WordIndex], caller: _Fields, reads: Sequence[_Read]) -> None:
        self._said = said
        self._caller = caller
        self._reads = reads

    def of(
        self, parts: Iterable[tuple[str, object]], editors: Mapping[str, str]
    ) -> Iterator[Source]:
        for part, leaf in parts:
            term = Term.of(leaf)
            found = [Source("approver", part, by=editors[part])] if part in editors else []
            if any(each.has(term) for each in self._said):
                found.append(Source("user", part))
            found += islice(self._in_caller(part, term), 1)
            found += islice(self._in_reads(part, term), _MOST_READS)
            yield from found or [Source("nowhere", part)]

    def _in_caller(self, part: str, term: Term) -> Iterator[Source]:
        words = self._caller.words
        for at in words.texts_with(term):
            whole = at in words.texts_equal_to(term)
            yield Source("caller", part, field=self._caller.paths[at], whole=whole)

    def _in_reads(self, part: str, term: Term) -> Iterator[Source]:
        """Fields that are the value come before those that only hold it."""
        seen = set()
        for whole in (True, False):
            for tool, fields, stated_sum in self._reads:
                equal = fields.words.texts_equal_to(term)
                for at in equal if whole else _without(fields.words.texts_with(term), set(equal)):
                    source = Source(
                        "read",
                        part,
                        tool=tool,
                        field=fields.paths[at],
                        whole=whole,
                        stated=term == stated_sum,
                    )
                    if source not in seen:
                        seen.add(source)
                        yield source


def _without(places: Iterable[int], others: set[int]) -> Iterator[int]:
    return (place for place in places if place not in others)
