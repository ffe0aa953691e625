"""News: each item that was closed and each new outcome of a write, kept until it is delivered.

Triggers add it in the transaction that makes the change, in whichever process, and only for teams
that have a listener. So none is missed, and finding it never reads the ledger.
"""

from __future__ import annotations

import time
from abc import ABC
from collections.abc import Sequence

from quarterdeck.core.store import NEWS_KEPT, News
from quarterdeck.stores.notes import Notes


class NewsQueue(Notes, ABC):
    """Each statement is safe to repeat."""

    async def listen(self, listener: str, teams: Sequence[str]) -> None:
        now = time.time()
        renew = (
            "INSERT INTO quarterdeck.listeners VALUES (%(team)s, %(listener)s, %(until)s)"
            " ON CONFLICT (team, listener) DO UPDATE SET until = excluded.until RETURNING 1"
        )
        for team in teams:
            await self._change(
                renew, {"team": team, "listener": listener, "until": now + NEWS_KEPT}
            )
        stale = "DELETE FROM quarterdeck.news WHERE time < %(since)s RETURNING 1"
        await self._change(stale, {"since": now - NEWS_KEPT})

    async def news(self, listener: str, limit: int) -> Sequence[News]:
        rows = await self._select(
            "SELECT id, team, about, key, state, time FROM quarterdeck.news"
            " WHERE listener = %(listener)s ORDER BY id LIMIT %(n)s",
            {"listener": listener, "n": limit},
        )
        return [News._make(row) for row in rows]

    async def drop_news(self, delivered: Sequence[News]) -> None:
        if numbers := ", ".join(str(int(each.id)) for each in delivered):
            await self._change(
                f"DELETE FROM quarterdeck.news WHERE id IN ({numbers}) RETURNING 1", {}
            )
