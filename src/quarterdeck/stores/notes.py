"""Notes: the small values that the servers on one store share, such as browsers' sessions."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any


class Notes(ABC):
    """Both stores' notes. Each statement is safe to repeat."""

    async def note(self, key: str) -> str | None:
        select = "SELECT value FROM quarterdeck.notes WHERE key = %(key)s AND until > %(now)s"
        rows = await self._select(select, {"key": key, "now": time.time()})
        return rows[0][0] if rows else None

    async def put_note(self, key: str, value: str, until: float) -> None:
        expired = "DELETE FROM quarterdeck.notes WHERE until <= %(now)s RETURNING 1"
        await self._change(expired, {"now": time.time()})
        put = (
            "INSERT INTO quarterdeck.notes VALUES (%(key)s, %(value)s, %(until)s) ON CONFLICT (key)"
            " DO UPDATE SET value = excluded.value, until = excluded.until RETURNING 1"
        )
        await self._change(put, {"key": key, "value": value, "until": until})

    async def change_note(self, key: str, seen: str, value: str) -> bool:
        change = (
            "UPDATE quarterdeck.notes SET value = %(value)s"
            " WHERE key = %(key)s AND value IN (%(seen)s, %(value)s) RETURNING 1"
        )
        return bool(await self._change(change, {"key": key, "seen": seen, "value": value}))

    async def drop_note(self, key: str) -> None:
        drop = "DELETE FROM quarterdeck.notes WHERE key = %(key)s RETURNING 1"
        await self._change(drop, {"key": key})

    @abstractmethod
    async def _select(self, sql: str, values: Mapping[str, object]) -> list[Any]: ...

    @abstractmethod
    async def _change(self, sql: str, values: Mapping[str, object]) -> list[Any]:
        """Run one statement as its own transaction, and return its rows."""
