"""Making a request that a model would not take into one that it may.

Only the request changes: the journal keeps everything, and the current task is never cut.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from quarterdeck.core.attachments import without_base64
from quarterdeck.core.errors import ModelError
from quarterdeck.core.model import Message, prompt_size
from quarterdeck.core.text import shortened

_SHORTEST = 400
_LEFT_OUT = Message("user", "(Earlier messages are left out here, to fit the model's window.)")


def size_of(messages: Sequence[Message]) -> int:
    return prompt_size("", messages, (), (), None)


def cut(message: Message, length: int) -> Message:
    """A message with at most `length` characters, from the start and end of its text."""
    if len(message.text) <= length:
        return message
    return replace(message, text=shortened(message.text, length), opaque=None)


def readable(message: Message) -> Message:
    """A message with no wall of base64 in its text, whoever put it there."""
    text = without_base64(message.text)
    return message if text == message.text else replace(message, text=text, opaque=None)


def fitted(messages: Sequence[Message], earlier: range, room: int) -> Sequence[Message]:
    """The messages in about `room` characters, if that can be done.

    First the longest results and `earlier` texts are cut, then the oldest `earlier` exchanges
    are left out, and then the results of the current task are cut further.
    """
    if size_of(messages) <= room:
        return messages
    length = max(room // 2, _SHORTEST)
    kept, rest = messages[: earlier.start], messages[earlier.stop :]
    past = [cut(messages[number], length) for number in earlier]
    work = _results_cut(rest, length)
    over, start = size_of([*kept, *past, *work]) - room, 0
    while start < len(past) and (over > 0 or (start and past[start].role != "user")):
        over -= size_of([past[start]])
        start += 1
    opening = [*kept, *([_LEFT_OUT] if start else []), *past[start:]]
    while over > 0 and length > _SHORTEST:
        length = max(length // 2, _SHORTEST)
        work = _results_cut(rest, length)
        over = size_of([*opening, *work]) - room
    return [*opening, *work]


def smaller(
    errors: Sequence[ModelError], messages: Sequence[Message], earlier: range, room: int | None
) -> tuple[Sequence[Message], int | None] | None:
    """The messages and the room to try next after these errors, if any are worth a try."""
    if any(error.file_refused for error in errors) and any(messages[n].files for n in earlier):
        return _without_files(messages, earlier), room
    if not any(error.too_long for error in errors):
        return None
    size = size_of(messages if room is None else fitted(messages, earlier, room))
    shrinks = size_of(fitted(messages, earlier, size // 2)) <= 0.9 * size
    return (messages, size // 2) if shrinks else None


def _without_files(messages: Sequence[Message], earlier: range) -> list[Message]:
    note = "(A file was sent here, which this model cannot read.)"
    return [
        replace(each, text=f"{each.text}\n{note}".lstrip(), files=())
        if each.files and number in earlier
        else each
        for number, each in enumerate(messages)
    ]


def _results_cut(messages: Sequence[Message], length: int) -> list[Message]:
    return [cut(each, length) if each.role == "tool" else each for each in messages]
