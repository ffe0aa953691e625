"""What a write is about, as hashes that a store can keep after the customer's data has gone."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, decode, encode, fingerprint, plain, to_text
from quarterdeck.values.forms import Path, step

CALLER = "caller"
"""Among the names of `subject=`, it stands for the run's caller."""

ID_NAME = re.compile(r"id|.*_ids?|.*Ids?")


class Marks(NamedTuple):
    """Two calls of a tool have one subject if any of their `subjects` match.

    Calls of any tools take turns if any of their `turns` match, as those with one subject do.
    """

    subjects: tuple[str, ...]
    turns: tuple[str, ...]


def marks_of(
    tool: str,
    named: Sequence[str],
    args: Json,
    caller: Json,
    run_id: str,
    made: Collection[Path] = (),
) -> Marks:
    """`named` is the tool's `subject=`. The arguments and the caller are as they are stored.

    `made` are the places that a default factory filled. An id there may be new in every call, so a
    call that has no other is also treated as one with no ids.
    """
    values = decode(args)
    who = _folded(plain(caller))
    ids = sorted(set(named_ids(values, "")))
    turns = [fingerprint(each) for each in ids]
    subjects: list[Json] = [] if named else [[tool, who, each] for each in ids]
    given = _without(values, made, ()) if made else values
    has_own_ids = any(named_ids(given, "")) if made else bool(ids)
    if named:
        parts = [
            (_noun(name), who if name == CALLER else _named_value(name, values.get(name)))
            for name in sorted(named)
        ]
        turns.append(fingerprint(parts[0] if len(parts) == 1 else parts))
        subjects.append([tool, parts])
        # One id is also a default subject, so writes from before it was named still count.
        own = [part for part in parts if part[0] != CALLER]
        if len(own) == 1 and own[0] in ids:
            subjects.append([tool, who, own[0]])
    elif not has_own_ids and who is not None:
        turns.append(fingerprint((CALLER, who)))
        subjects.append([tool, who])
    elif not has_own_ids:
        stored = encode(given) if made else args
        turns.append(fingerprint([tool, "turn", stored]))
        subjects += [[tool, "run", run_id], [tool, "arguments", stored]]
    return Marks(tuple(map(fingerprint, subjects)), tuple(dict.fromkeys(turns)))


def describe_subject(tool: Tool) -> str:
    """When two of a write tool's calls count as writes to the same thing, in words."""
    if tool.repeatable or not tool.repeats_need_approval:
        return "none, so a second write needs no approval"
    if tool.subject:
        return f"the same {' and '.join(tool.subject)}"
    if names := _id_names(tool.spec.parameters):
        return f"the same caller, and the same {' or '.join(names)}"
    return (
        "the same caller, since it has no ids; with no caller, one conversation or equal arguments"
    )


def _id_names(schema: Json) -> list[str]:
    """The names that a tool's JSON Schema has for ids, at any depth."""
    found: list[str] = []
    if isinstance(schema, dict) and isinstance(listed := schema.get("properties"), dict):
        found += filter(ID_NAME.fullmatch, listed)
    for part in schema.values() if isinstance(schema, dict) else schema:
        if isinstance(part, dict | list):
            found += _id_names(part)
    return list(dict.fromkeys(found))


def named_ids(value: object, name: str) -> Iterator[tuple[str, str]]:
    """Each id in a value. `name` is the one that the value stands under, if that is an id's."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from named_ids(part, key if ID_NAME.fullmatch(str(key)) else "")
    elif isinstance(value, list | tuple | set | frozenset):
        for part in value:
            yield from named_ids(part, name)
    elif name and value is not None and (text := _folded(value)):
        yield _noun(name), text


def _without(value: object, places: Collection[Path], at: Path) -> object:
    """The value, with None at each of these places."""
    if at in places:
        return None
    if isinstance(value, dict):
        return {key: _without(part, places, (*at, step(key))) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_without(part, places, (*at, number)) for number, part in enumerate(value)]
    return value


def _named_value(name: str, value: object) -> Json:
    """A list of ids names the same things in any order."""
    folded = _folded(value)
    return (
        sorted(folded, key=repr) if ID_NAME.fullmatch(name) and isinstance(folded, list) else folded
    )


def _noun(name: str) -> str:
    """`order_id`, `orderId` and `order_ids` name the same thing."""
    return re.sub(r"ids$", "id", name.replace("_", "").casefold())


def _folded(value: object) -> Json:
    """Without case or outer spaces, and with a number as its shortest text."""
    if value is None:
        return None
    if isinstance(value, dict):
        return {str(key): _folded(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_folded, value))
    if isinstance(value, set | frozenset):
        return sorted(map(_folded, value), key=repr)
    if isinstance(value, float | Decimal):
        text = f"{Decimal(str(value)):f}"
        return text.rstrip("0").removesuffix(".") if "." in text else text
    return (value if isinstance(value, str) else to_text(encode(value))).strip().casefold()
