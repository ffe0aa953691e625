"""What the user is asked to confirm, and which values they did not give themselves."""

from __future__ import annotations

import contextlib

from quarterdeck.core.text import one_line
from quarterdeck.gate.words import Words
from quarterdeck.journal.evidence import leaves
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.tool import Tool, own_copy
from quarterdeck.values.codec import Json, decode, encode, to_text


def not_given(tool: Tool, context: Context, stored: Json) -> list[str]:
    """Those of the tool's `from_user` arguments that do not stand in the user's words."""
    said, args = [Words(text) for text in context.said], decode(stored)
    return [
        name
        for name in tool.from_user
        if not all(any(words.has(leaf) for words in said) for _, leaf in leaves(args.get(name)))
    ]


def sentence(tool: Tool, context: Context, args: Arguments, stored: Json, text: str | None) -> str:
    """What the user is asked. It always shows each value that should have been theirs."""
    if not text and tool.confirmation is not None:
        with contextlib.suppress(Exception):  # the plain sentence says it all, too
            own = tool.confirmation(context, own_copy(args))
            text = own if isinstance(own, str) else None
    plain = decode(stored)
    if not text or not text.strip():
        call = filter(None, (_spoken(tool.name).capitalize(), _details(plain)))
        return f"Shall I go ahead with this? {': '.join(call)}."
    words = Words(text)
    unseen = {
        name: plain[name]
        for name in not_given(tool, context, stored)
        if not all(words.has(leaf) for _, leaf in leaves(plain[name]))
    }
    return _line(text) + (f" ({_details(unseen)})" if unseen else "")


def _details(args: Arguments) -> str:
    return "; ".join(f"{_spoken(path)} {_shown(value)}" for path, value in leaves(args))


def _shown(value: object) -> str:
    """Text is quoted, so that a model's words cannot pass for the sentence's own."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return "“" + _line(value).replace("”", '"') + "”"
    return to_text(encode(value))


def _spoken(name: str) -> str:
    return _line(name.translate(str.maketrans("_.-[", "    ", "]")))


def _line(text: str) -> str:
    return one_line(text, len(text) + 1)
