"""What the user is asked to confirm."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from decimal import Decimal
from itertools import islice

from quarterdeck.core.text import figure, one_line
from quarterdeck.gate.sources import absent
from quarterdeck.gate.words import WordIndex, text_of
from quarterdeck.journal.evidence import leaves
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.keys import chosen_keys
from quarterdeck.tools.tool import Tool, own_copy
from quarterdeck.values.codec import Json, decode

_LONGEST_SEARCHED = 10_000  # characters; nobody can be sure to notice a value in a longer sentence
_MOST_LISTED = 1000  # values; more are shown as JSON, which does not repeat the path to each


def sentence(
    tool: Tool,
    context: Context,
    args: Arguments,
    stored: Json,
    text: str | None,
    not_given: Sequence[str],
) -> str:
    """What the user is asked. It always shows the arguments that they have `not_given`."""
    if not text and tool.confirmation is not None:
        with contextlib.suppress(Exception):  # the plain sentence says it all, too
            own = tool.confirmation(context, own_copy(args))
            text = own if isinstance(own, str) else None
    plain = decode(stored)
    if not text or not text.strip():
        call = filter(None, (_spoken(tool.name).capitalize(), _details(tool, plain)))
        return f"Shall I go ahead with this? {': '.join(call)}."
    if not_given and len(text) <= _LONGEST_SEARCHED:
        not_given = absent(tool, not_given, plain, [WordIndex([text])])
    unseen = {name: plain[name] for name in not_given}
    return _line(text) + (f" ({_details(tool, unseen)})" if unseen else "")


def _details(tool: Tool, args: Arguments) -> str:
    # A key that a model chose is shown in JSON, to the letter. A path would lose its dots.
    keyed = {
        name: text_of(value) for name, value in args.items() if any(chosen_keys(tool, name, value))
    }
    listed = list(islice(leaves({**args, **keyed}), _MOST_LISTED + 1))
    if len(listed) > _MOST_LISTED:
        return _shown(text_of(args))
    return "; ".join(f"{_spoken(path)} {_shown(value)}" for path, value in listed)


def _shown(value: object) -> str:
    """Text is quoted, so that a model's words cannot pass for the sentence's own."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return "“" + _line(value).replace("”", '"') + "”"
    return figure(value) if isinstance(value, float | Decimal) else text_of(value)


def _spoken(name: str) -> str:
    return _line(name.translate(str.maketrans("_.-[", "    ", "]")))


def _line(text: str) -> str:
    return one_line(text, len(text) + 1)
