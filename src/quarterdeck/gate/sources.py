"""Where each value of a call appears, for the person who decides on it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from quarterdeck.core.results import Source
from quarterdeck.gate.words import Words
from quarterdeck.journal.evidence import leaves
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.values.codec import encode, to_text

_MOST_PARTS, _MOST_READS = 50, 3


def sources_of(args: Arguments, context: Context) -> dict[str, tuple[Source, ...]]:
    """For each argument that has a value, the places of each of its first 50 parts."""
    said = [Words(text) for text in context.said]
    caller = list(_fields(context.caller))
    reads = [
        (read.tool, *each) for read in reversed(context.reads) for each in _fields(read.result)
    ]

    def places(part: str, value: object) -> list[Source]:
        found = [Source("user", part)] if any(words.has(value) for words in said) else []
        in_caller = ((field, words) for field, words in caller if words.has(value))
        found += [
            Source("caller", part, "", at, w.is_just(value)) for at, w in islice(in_caller, 1)
        ]
        in_reads = dict.fromkeys(
            Source("read", part, tool, field[:200], words.is_just(value))
            for tool, field, words in reads
            if words.has(value)
        )
        found += sorted(in_reads, key=lambda source: not source.whole)[:_MOST_READS]
        return found or [Source("nowhere", part)]

    return {
        name: tuple(each for leaf in islice(leaves(value), _MOST_PARTS) for each in places(*leaf))
        for name, value in args.items()
    }


def _fields(value: object) -> Iterator[tuple[str, Words]]:
    return ((field, Words(to_text(encode(leaf)))) for field, leaf in leaves(value))
