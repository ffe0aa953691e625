"""What a webhook has yet to hear of decided items and of writes' ends."""

from __future__ import annotations

import time

from quarterdeck.core.results import Pending
from quarterdeck.core.store import News, Store
from quarterdeck.journal import kinds, words
from quarterdeck.kernel import settling
from quarterdeck.serve.service import Service
from quarterdeck.values.codec import fingerprint

_RENEW_EVERY = 3600.0  # seconds
_MOST = 10_000  # that are being sent, or wait to be tried again


class Subscription:
    """One URL's news of one server's teams. Servers with the same URL and teams share it."""

    def __init__(self, service: Service, url: str) -> None:
        self._store = service.runtime.store
        self._teams = service.names
        self._listener = fingerprint([url, service.team.name])
        self._renew_at = 0.0
        self._delivered: list[News] = []

    async def renew(self) -> None:
        await self._store.listen(self._listener, self._teams)
        self._renew_at = time.monotonic() + _RENEW_EVERY

    async def undelivered(self) -> dict[str, News]:
        """Oldest first, by the id of each one's message."""
        await self.flush()
        if time.monotonic() > self._renew_at:
            await self.renew()
        found = await self._store.news(self._listener, _MOST)
        return {f"n{fingerprint([each.id, each.key, each.time])}": each for each in found}

    def mark_delivered(self, news: News) -> None:
        self._delivered.append(news)

    async def flush(self) -> None:
        """One commit serves all that was delivered since the last."""
        delivered = list(self._delivered)
        await self._store.drop_news(delivered)
        del self._delivered[: len(delivered)]


async def decision_on(store: Store, item: Pending) -> str:
    """The action that closed an item, or `withdrawn` if it was no person's."""
    if reported := words.parse_item_id(item.id):
        key, place = reported
        is_resolved = words.closing_of(await settling.row_of(store, key), place) is not None
        return "resolve" if is_resolved else "withdrawn"
    for _, decision in kinds.DECISION.among(await store.events(item.run_id)):
        if decision["item"] == item.id:
            return decision["action"]
    return "withdrawn"
