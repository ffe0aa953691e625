"""Where the values of a call appear: in the user's words, in the caller or in what was read."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from quarterdeck.core.results import Source
from quarterdeck.gate.words import Term, WordIndex, text_of
from quarterdeck.journal.evidence import leaves
from quarterdeck.tools.context import Arguments
from quarterdeck.tools.keys import all_keys, chosen_keys
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, decode, dumps

_MOST_PARTS = 50
_MOST_READS = 3
_LONGEST_FIELD = 200
_QUICK = 4000  # characters; fewer are searched in about a millisecond, and need no thread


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
        self,
        tool: Tool,
        args: Json,
        said: Sequence[str],
        caller: Json,
        reads: Sequence[tuple[str, Json]],
    ) -> dict[str, tuple[Source, ...]]:
        """For each argument, the places of each of its first 50 keys and first 50 values.

        `reads` are each read's tool and result, oldest first. A result is known by its identity.
        """

        def search() -> dict[str, tuple[Source, ...]]:
            places = _Places(
                said=self._words_of(said),
                caller=self._fields_of(caller),
                reads=[(name, self._fields_of(result)) for name, result in reversed(reads)],
            )
            found = {}
            for name, value in decode(args).items():
                keys = islice(_parts_of_keys(chosen_keys(tool, name, value)), _MOST_PARTS)
                found[name] = tuple(places.of(chain(keys, islice(leaves(value), _MOST_PARTS))))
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


class _Places:
    """All that one call's values may have come from. The newest read is first."""

    def __init__(
        self, said: Sequence[WordIndex], caller: _Fields, reads: Sequence[tuple[str, _Fields]]
    ) -> None:
        self._said = said
        self._caller = caller
        self._reads = reads

    def of(self, parts: Iterable[tuple[str, object]]) -> Iterator[Source]:
        for part, leaf in parts:
            term = Term.of(leaf)
            found = [Source("user", part)] if any(each.has(term) for each in self._said) else []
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
            for tool, fields in self._reads:
                equal = fields.words.texts_equal_to(term)
                for at in equal if whole else _without(fields.words.texts_with(term), set(equal)):
                    source = Source("read", part, tool=tool, field=fields.paths[at], whole=whole)
                    if source not in seen:
                        seen.add(source)
                        yield source


def _without(places: Iterable[int], others: set[int]) -> Iterator[int]:
    return (place for place in places if place not in others)
