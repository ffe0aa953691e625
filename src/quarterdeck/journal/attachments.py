"""The files of a run's messages. The first message that has one holds its bytes for all."""

from __future__ import annotations

import base64
from collections.abc import Container, Sequence

from quarterdeck.core.attachments import File
from quarterdeck.journal import payloads
from quarterdeck.journal.record import Record
from quarterdeck.journal.turns import Turn


def stored(files: Sequence[File], known: Container[str]) -> list[payloads.Attachment]:
    """A message's `files`. `known` are the digests of those that its run holds already."""
    entries = []
    for each in dict.fromkeys(files):
        entry = payloads.Attachment(
            digest=each.digest, media_type=each.media_type, size=len(each.data)
        )
        if each.digest not in known:
            entry["data"] = base64.b64encode(each.data).decode()
        entries.append(entry)
    return entries


def file(record: Record, digest: str) -> File:
    """Raises KeyError if the run has no such file."""
    entry = record.files[digest]
    return File(base64.b64decode(entry["data"]), entry["media_type"])


def files_of(record: Record, turn: Turn) -> tuple[File, ...]:
    return tuple(file(record, entry["digest"]) for entry in turn.message.get("files", ()))


def listed(turn: Turn) -> list[payloads.Attachment]:
    """The digest, type and size of each file of a message."""
    return without_data(turn.message).get("files", [])


def without_data(message: payloads.Message) -> payloads.Message:
    """A `message` event's data, fit to show or send on."""
    if "files" not in message:
        return message
    files = [
        payloads.Attachment(digest=each["digest"], media_type=each["media_type"], size=each["size"])
        for each in message["files"]
    ]
    return {**message, "files": files}
