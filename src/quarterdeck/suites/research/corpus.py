"""Documents under a SQLite FTS5 index, and the briefs published from them.

Words are split at spaces and punctuation, and stemmed as English.
"""

from __future__ import annotations

import datetime
import re
import sqlite3
import threading
import tomllib
import unicodedata
import weakref
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cache
from importlib import resources
from typing import Any, Literal, Self

from quarterdeck.errors import UsageError

Audience = Literal["staff", "public"]

_ID = r"[A-Za-z][\w.-]*"
_MOST_WORDS = 64


@dataclass(frozen=True, slots=True)
class Document:
    """One source. Answers cite it as `[id]`."""

    id: str
    title: str
    text: str
    date: datetime.date | None = None
    superseded_by: str | None = None
    confidential: bool = False


@dataclass(frozen=True, slots=True)
class Brief:
    """A published answer."""

    title: str
    text: str
    sources: tuple[str, ...]
    audience: Audience
    approved_by: str | None = None


class Corpus:
    """The research team's `deps`. It lives in memory, and threads can share it."""

    def __init__(self, documents: Iterable[Document]) -> None:
        self._documents: dict[str, Document] = {}
        for document in documents:
            if not re.fullmatch(_ID, document.id):
                raise UsageError(
                    f"The document id {document.id!r:.80} cannot be cited. Start it with a letter, "
                    "and use only letters, digits, '.', '_' and '-'."
                )
            if self.document(document.id):
                raise UsageError(f"Two documents have the id {document.id}. Rename one.")
            self._documents[document.id.casefold()] = document
        self._briefs: dict[str, Brief] = {}
        self._lock = threading.Lock()
        self._index = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._index.close)
        self._index.execute(
            "CREATE VIRTUAL TABLE words USING fts5(id UNINDEXED, title, text, tokenize=porter)"
        )
        for key, document in self._documents.items():
            title = " ".join(_words(document.title))
            text = " ".join(_words(document.text))
            self._index.execute("INSERT INTO words VALUES (?, ?, ?)", (key, title, text))

    @classmethod
    def sample(cls) -> Self:
        """The model-written papers of a ferry company that does not exist."""
        return cls(_sample_documents())

    def document(self, document_id: str) -> Document | None:
        return self._documents.get(document_id.strip(" []").casefold())

    def search(self, query: str, limit: int = 5) -> list[Document]:
        """The best matches for any of the query's words. No word is read as FTS5 syntax."""
        words = list(dict.fromkeys(_words(query)))[:_MOST_WORDS]
        if not words:
            return []
        with self._lock:
            rows = self._index.execute(
                "SELECT id FROM words WHERE words MATCH ? ORDER BY bm25(words, 0, 3, 1) LIMIT ?",
                (" OR ".join(f'"{word}"' for word in words), limit),
            ).fetchall()
        return [self._documents[key] for (key,) in rows]

    def publish(self, brief: Brief, *, key: str) -> None:
        """Add a brief, once for each `key`."""
        self._briefs.setdefault(key, brief)

    @property
    def briefs(self) -> list[Brief]:
        return list(self._briefs.values())

    def state(self) -> dict[str, Any]:
        """Everything that a request can change, as plain data to compare."""
        return {"briefs": [asdict(brief) for brief in self.briefs]}


def citations(text: str) -> list[str]:
    """The ids in `[D01]` and `[D01, D02]`, each once, in order."""
    groups = re.findall(rf"\[({_ID}(?:[,;] ?{_ID})*)\]", text)
    return list(dict.fromkeys(found for group in groups for found in re.findall(_ID, group)))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text))


@cache
def _sample_documents() -> tuple[Document, ...]:
    text = resources.files(__package__).joinpath("documents.toml").read_text("utf-8")
    return tuple(Document(**fields) for fields in tomllib.loads(text)["documents"])
