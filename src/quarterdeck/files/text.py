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
_REFUSED = (
    "cp874", "cp932", "gb18030", "cp949", "big5hkscs", "cp1250", "cp1251", "cp1253", "cp1254",
    "cp1255", "cp1256", "cp1257", "cp1258",
)  # fmt: skip
_NOT_TEXT = (
    (b"PK\x03\x04", "is a workbook or a zip archive. Save the sheet as 'CSV UTF-8'."),
    (b"\xd0\xcf\x11\xe0", "is an Excel workbook. Save the sheet as 'CSV UTF-8'."),
    (b"\x1f\x8b", "is compressed. Unpack it with gunzip."),
)
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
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

    Without `encoding`, it reads UTF-8, UTF-16, UTF-32 and Western Windows-1252. A file that
    looks like another Windows code page raises `BadFile`, which names the guess.
    """
    with opened(path) as file:
        text = decoded(file.read(), str(path), encoding)
    # A mark also starts a line where two files were joined; Ctrl-Z ends a DOS file.
    text = re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")


@contextmanager
def open_text(path: str | PathLike[str]) -> Iterator[TextIOWrapper]:
    """A file to read a piece at a time. Bytes that are not text come as lone surrogates."""
    with opened(path) as file:
        encoding = encoding_of(file.peek(), _HEAD // 2)
        encoding = "utf-8" if encoding in _REFUSED else encoding
        try:
            yield TextIOWrapper(file, encoding, "surrogateescape")
        except UnicodeError as error:
            why = f"is not {encoding} text throughout ({error}). Save it as UTF-8."
            raise BadFile(why, str(path)) from None


def unfenced(text: str) -> str:
    """Text pasted from a chat or a Markdown page, less its fence. Lines keep their numbers."""
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def decoded(data: bytes, file: str, encoding: str | None = None) -> str:
    """The bytes of `file` as text, in the encoding that is named or else in one that is sure."""
    guess = encoding or encoding_of(data)
    if not encoding and guess in _REFUSED:
        first = _NOT_ASCII.search(data)
        raise BadFile(
            f"is neither UTF-8 nor Western Windows text. It looks like {guess}. Save it as UTF-8, "
            f"or name its encoding: --encoding {guess}, or encoding={guess!r} in code. Western "
            "Windows text is cp1252.",
            file,
            len(data[: first.end()].splitlines()) if first else None,
        )
    try:
        return data.decode(guess)
    except (UnicodeError, LookupError) as error:
        raise BadFile(
            f"is not {guess} text ({error}). Save it as UTF-8, or name its encoding with "
            "--encoding, or encoding= in code.",
            file,
        ) from None


def encoding_of(data: bytes, within: int | None = None, refused: Sequence[str] = _REFUSED) -> str:
    """The encoding that `data` looks like, going by all of it or by its first `within` bytes."""
    import chardet  # slow to import, and most commands read no file

    data = data[:within]
    if b"\0" not in data:  # which UTF-16 and UTF-32 have
        # Lines of plain English would outvote a few Cyrillic names, or fill all that is scored.
        data = b"".join(line for line in data.splitlines(keepends=True) if not line.isascii())
    found = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=(*_READ, *refused),
        compat_names=False,
    )
    guess = found["encoding"] or "utf-8"
    # The code pages share many letters and signs, so the guess may make no difference.
    if guess in refused and data.decode(guess, "replace") == data.decode("cp1252", "replace"):
        return "cp1252"
    return guess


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
