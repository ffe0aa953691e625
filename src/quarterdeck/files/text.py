"""Bytes to text, whichever program saved them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader, FileIO, TextIOWrapper
from os import PathLike

from quarterdeck.core.errors import UsageError
from quarterdeck.core.text import printable

_READ = (
    "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be",
    "cp1252",
)  # fmt: skip
# A file that looks like one of these is refused, since the guess is too often wrong to decode by.
# With Cyrillic, Greek or Arabic among them, short Windows-1252 files would be refused too.
_REFUSED = ("gb18030", "cp1254")
_NARROW = ("utf-8", "charmap")  # as a decoding error names UTF-8 and Windows-1252
_NOT_TEXT = (
    (b"PK\x03\x04", "is a workbook or a zip archive. Save the sheet as 'CSV UTF-8'."),
    (b"\xd0\xcf\x11\xe0", "is an Excel workbook. Save the sheet as 'CSV UTF-8'."),
    (b"\x1f\x8b", "is compressed. Unpack it with gunzip."),
)
_UNTOLD = (
    "is neither UTF-8 nor Western Windows text, and its encoding cannot be told from its "
    "bytes. Save the file as UTF-8."
)
_FENCED = re.compile(r"(\s*)```\w* *(\n.*\n)```\s*", re.DOTALL)
_MOST_LISTED = 20
_HEAD = 1 << 20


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
    with opened(path) as file:
        data = file.read()
    try:
        text = data.decode(encoding or encoding_of(data))
    except (UnicodeError, LookupError) as error:
        if not encoding and isinstance(error, UnicodeDecodeError) and error.encoding in _NARROW:
            line = len(error.object[: error.start + 1].splitlines())
            raise BadFile(_UNTOLD, str(path), line) from None
        kind = encoding or "UTF-8, UTF-16, UTF-32 or Windows-1252"
        raise BadFile(f"is not {kind} text ({error}). Save it as UTF-8.", str(path)) from None
    # A mark also starts a line where two files were joined; Ctrl-Z ends a DOS file.
    text = re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")


@contextmanager
def open_text(path: str | PathLike[str]) -> Iterator[TextIOWrapper]:
    """A file to read a piece at a time. Bytes that are not text come as lone surrogates."""
    with opened(path) as file:
        encoding = encoding_of(file.peek(), _HEAD // 2)
        try:
            yield TextIOWrapper(file, encoding, "surrogateescape")
        except UnicodeError as error:
            why = f"is not {encoding} text throughout ({error}). Save it as UTF-8."
            raise BadFile(why, str(path)) from None


def unfenced(text: str) -> str:
    """Text pasted from a chat or a Markdown page, less its fence. Lines keep their numbers."""
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def encoding_of(data: bytes, within: int | None = None, refused: Sequence[str] = _REFUSED) -> str:
    """The encoding that `data` is in, going by all of it or by its first `within` bytes.

    For one that is not read it gives UTF-8, so that decoding fails at the first byte in doubt.
    """
    import chardet  # slow to import, and most commands read no file

    found = chardet.detect(
        data,
        max_bytes=within or len(data) + 1,
        include_encodings=(*_READ, *refused),
        compat_names=False,
    )
    return found["encoding"] if found["encoding"] in _READ else "utf-8"


@contextmanager
def opened(path: str | PathLike[str]) -> Iterator[BufferedReader[FileIO]]:
    """A user's file, open for reading bytes. One that is missing or packed raises `BadFile`."""
    name = str(path)
    try:
        with BufferedReader(FileIO(path), _HEAD) as file:
            head = file.peek()
            for start, message in _NOT_TEXT:
                if head.startswith(start):
                    raise BadFile(message, name)
            yield file
    except FileNotFoundError:
        raise BadFile("there is no such file. Check the path.", name) from None
    except IsADirectoryError:
        raise BadFile("is a folder. Name a file in it.", name) from None
    except OSError as error:
        raise BadFile(f"cannot be read: {error.strerror}.", name) from error
