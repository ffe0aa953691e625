"""A call's arguments after their one validation: kept, brought back, edited and compared."""

from __future__ import annotations

from typing import NamedTuple

from quarterdeck.core.codec import Json, decode, encode
from quarterdeck.core.context import Arguments
from quarterdeck.core.tools import Tool
from quarterdeck.core.values import Kept


class Edited(NamedTuple):
    """`converted` names the changes that a validator turned into another value than was typed."""

    args: Arguments
    converted: tuple[str, ...]


def keep(tool: Tool, args: Arguments) -> Kept:
    """What to journal for valid arguments."""
    return Kept(encode(args, "arguments"))


def restore(tool: Tool, kept: Kept) -> Arguments:
    """The arguments that were kept."""
    return tool.validate(decode(kept.data))


def edit(tool: Tool, args: Arguments, changes: Arguments) -> Edited:
    """Valid arguments with a person's changes, or ValueError."""
    return Edited(tool.validate({**decode(encode(args)), **changes}), ())


def identity(tool: Tool, args: Arguments) -> Json:
    """What makes two calls to a tool the same call."""
    return encode(args, "key")
