"""Which order a customer's words are about."""

from __future__ import annotations

import re
from collections.abc import Sequence

from quarterdeck.suites.support.returns import Order

_FILLER = "and for from order please the this with"
_NAME_WORDS = 5


def words(text: str) -> set[str]:
    """Without numbers: a mistyped order number must not find an item that has it in its name."""
    return {word.removesuffix("s") for word in re.findall(r"[^\W\d_]{3,}", text.casefold())}


def short_name(order: Order) -> str:
    """The item's name without what follows it, such as a note, which anyone may have written."""
    name = re.split(r"[(\[{<,;:!?\n]|\.\s| [-–—] ", order.item, maxsplit=1)[0]
    return " ".join(name.split()[:_NAME_WORDS])


def is_named(order: Order, among: Sequence[Order], said: Sequence[str]) -> bool:
    """Whether the words hold its number, or words of its item that fit no other order as well."""
    text = "\n".join(said)
    if re.search(rf"(?<![\w$]){re.escape(order.id)}(?!\w)", text, re.IGNORECASE):
        return True
    written = words(text) - words(_FILLER)
    if not (shared := written & words(short_name(order))):
        return False
    return not any(shared <= words(short_name(other)) for other in among if other.id != order.id)
