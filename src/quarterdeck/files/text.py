"""Bytes to text, whichever program saved them."""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from quarterdeck.core.errors import UsageError
from quarterdeck.core.text import printable

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = (
    (b"PK\x03\x04", "is a workbook or a zip archive. Save the sheet as 'CSV UTF-8'."),
    (b"\xd0\xcf\x11\xe0", "is an Excel workbook. Save the sheet as 'CSV UTF-8'."),
    (b"\x1f\x8b", "is compressed. Unpack it with gunzip."),
)
# Western text has accents among plain letters; other scripts' code pages give long runs.
_OTHER_SCRIPT = re.compile(rb"[\x80-\x9f\xa1-\xff]{4}|[\x81\x8d\x8f\x90\x9d]")
_FENCED = re.compile(r"(\s*)```\w* *(\n.*\n)```\s*", re.DOTALL)
_MOST_LISTED = 20


class BadFile(UsageError):
    """A file, or one row of it, that cannot be read. The message starts with file and line."""

    def __init__(self, message: str, file: str = "", line: int | None = None) -> None:
        where = f"{file}, line {line}" if line else file
        super().__init__(printable(f"{where}: {message}" if where else message))
        self.file = file
        self.line = line

    @classmethod
    def of(cls, problems: Sequence[BadFile]) -> BadFile:
        """One error that lists several."""
        if len(problems) == 1:
            return problems[0]
        lines = [f"{len(problems)} problems:", *(f"  {p}" for p in problems[:_MOST_LISTED])]
        if len(problems) > _MOST_LISTED:
            lines.append(f"  and {len(problems) - _MOST_LISTED} more.")
        return cls("\n".join(lines))


def read_text(path: str | PathLike[str], *, encoding: str | None = None) -> str:
    """A file's text, with no byte-order mark and "\\n" for every line end.

    Without `encoding`, it reads UTF-8, UTF-16, UTF-32 and Western Windows-1252.
    """
    name = str(path)
    try:
        data = Path(path).read_bytes()
    except FileNotFoundError:
        raise BadFile("there is no such file. Check the path.", name) from None
    except IsADirectoryError:
        raise BadFile("is a folder. Name a file in it.", name) from None
    except OSError as error:
        raise BadFile(f"cannot be read: {error.strerror}.", name) from error
    for start, message in _NOT_TEXT:
        if data.startswith(start):
            raise BadFile(message, name)
    encoding = encoding or _wide_encoding(data)
    try:
        text = data.decode(encoding) if encoding else _narrow(data, name)
    except (UnicodeError, LookupError) as error:
        raise BadFile(f"is not {encoding} text ({error}). Save it as UTF-8.", name) from None
    # A mark also starts a line where two files were joined; Ctrl-Z ends a DOS file.
    text = re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")


def unfenced(text: str) -> str:
    """Text pasted from a chat or a Markdown page, less its fence. Lines keep their numbers."""
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:400]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(1, len(head) // 6, 4 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _narrow(data: bytes, name: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        pass
    # Line by line, since rows get appended to a UTF-8 file by programs that write Windows-1252.
    lines = []
    for number, line in enumerate(data.splitlines(keepends=True), 1):
        try:
            lines.append(line.decode())
        except UnicodeDecodeError:
            if _OTHER_SCRIPT.search(line):
                raise BadFile(
                    "is neither UTF-8 nor Western Windows text, and its encoding cannot be told "
                    "from its bytes. Save the file as UTF-8.",
                    name,
                    number,
                ) from None
            lines.append(line.decode("cp1252"))
    return "".join(lines)
