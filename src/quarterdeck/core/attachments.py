"""A photo or a PDF that a user sends with a message, and what a model is told of other bytes."""

from __future__ import annotations

import base64
import hashlib
import re
from dataclasses import dataclass, field

from quarterdeck.core.errors import UsageError

MAX_FILE_SIZE = 10 * 2**20
PDF = "application/pdf"

# The types that all three wire formats take, and how a file of each begins.
_SIGNATURES = {
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
    PDF: re.compile(rb".{0,1024}?%PDF-", re.DOTALL),
}
_PAGE = re.compile(rb"/Type\s{0,8}/Page\b")
_BYTES_A_PAGE = 50_000  # for a PDF whose list of pages is compressed
_TOKENS_A_PAGE = 2500  # providers scale an image down, so its bytes say nothing of its cost

_LONGEST_BASE64 = 4000  # characters; a model may have to pass on a signed token that is shorter
# One long run, or the lines of 76 characters that e-mail uses, which JSON text has escaped.
_BASE64 = re.compile(
    r"(?<![\w+/-])(?:(?:[\w+/-]{76}(?:\r?\n|(?:\\r)?\\n)){50,}+[\w+/-]*+"
    rf"|[\w+/-]{{{_LONGEST_BASE64},}}+)={{0,2}}",
    re.ASCII,
)
_MIXED = (re.compile("[A-Z]"), re.compile("[a-z]"), re.compile("[0-9]"))
_NOT_IN_TEXT = re.compile("[\x00-\x08\x0e-\x1f\ufffd]")


@dataclass(frozen=True, slots=True)
class File:
    """A JPEG, PNG, GIF or WebP image, or a PDF, of at most 10 MiB.

    `digest` is the SHA-256 of `data`. `tokens` is what a budget reserves for a model to read it:
    2,500 for an image, and as many for each page of a PDF.

    The budget is then charged what the provider reports, and a provider's own size limit may be
    lower. A run stores each file once. Agents and a routing supervisor see it, and a sign-off and
    the `asked_for` judge do not. If a model cannot take it, the next fallback is tried.
    """

    data: bytes = field(repr=False)
    media_type: str
    digest: str = field(init=False, compare=False)
    tokens: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        data = _checked_data(self.data)
        media_type = _checked_type(self.media_type, data)
        pages = 1
        if media_type == PDF:
            pages = len(_PAGE.findall(data)) or len(data) // _BYTES_A_PAGE + 1
        object.__setattr__(self, "data", data)
        object.__setattr__(self, "media_type", media_type)
        object.__setattr__(self, "digest", hashlib.sha256(data).hexdigest())
        object.__setattr__(self, "tokens", pages * _TOKENS_A_PAGE)


def _checked_data(given: object) -> bytes:
    if not isinstance(given, bytes | bytearray | memoryview):
        raise UsageError(
            f"A File's data must be bytes, not {type(given).__name__}. "
            "For a file on disk, pass Path(...).read_bytes()."
        )
    data = bytes(given)
    if not data:
        raise UsageError("The file is empty. Send it again.")
    if len(data) > MAX_FILE_SIZE:
        raise UsageError(
            f"The file has {len(data):,} bytes, and the limit is {MAX_FILE_SIZE // 2**20} MiB. "
            "Scale the image down, or send fewer pages."
        )
    return data


def _checked_type(given: object, data: bytes) -> str:
    media_type = str(given).partition(";")[0].strip().lower().replace("image/jpg", "image/jpeg")
    if media_type not in _SIGNATURES:
        raise UsageError(
            f"A file of type {given!r:.60} cannot be sent to a model. "
            f"Convert it to one of: {', '.join(_SIGNATURES)}."
        )
    # A browser names the type after the file's extension, and providers refuse a wrong one.
    actual = _type_of(data)
    if actual is None or (actual == PDF) != (media_type == PDF):
        found = f"is {actual}" if actual else "does not begin as one does"
        raise UsageError(
            f"The file is said to be {media_type}, but {found}. "
            "Pass the file's own bytes, not base64, with its real type."
        )
    return actual


def _type_of(data: bytes) -> str | None:
    return next((name for name, start in _SIGNATURES.items() if start.match(data)), None)


def bytes_in_words(data: bytes) -> str:
    """Bytes as a model reads them: text as text, a short id as base64, and else a note."""
    text = data.decode("utf-8-sig", errors="replace")
    media_type = _type_of(data)
    if media_type is None and not _NOT_IN_TEXT.search(text):
        return text
    if media_type is None and len(data) <= 64:
        return base64.b64encode(data).decode()
    return f"[{media_type or 'binary data'} of {len(data):,} bytes left out]"


def without_base64(text: str) -> str:
    """The text with a note in place of each long stretch of base64, which no model can read."""
    return text if len(text) < _LONGEST_BASE64 else _BASE64.sub(_base64_note, text)


def _base64_note(found: re.Match[str]) -> str:
    stretch = found[0]
    if not all(kind.search(stretch) for kind in _MIXED):  # a long number, say
        return stretch
    media_type = _type_of(base64.urlsafe_b64decode(stretch[:64]))
    return f"[{media_type or 'data'} in {len(stretch):,} characters of base64 left out]"
