"""Telling another system when a run needs a person.

Nothing is queued: the store says what waits, and the server's file says what was delivered.
Whatever is in the first and not in the second is sent, so a crash at any point loses nothing.
"""

from __future__ import annotations

import asyncio
import logging
import random
import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from urllib.parse import quote

import httpx2

from quarterdeck.core.errors import describe
from quarterdeck.core.results import Pending
from quarterdeck.core.store import RunInfo
from quarterdeck.core.text import utf8_safe
from quarterdeck.journal.views import notice_of
from quarterdeck.serve.decisions import waiting
from quarterdeck.serve.service import Service
from quarterdeck.serve.webhook import Need, NeedsPerson, Webhook, signed_headers
from quarterdeck.values.codec import dumps, fingerprint

_log = logging.getLogger("quarterdeck")
_LOOK_EVERY, _TIMEOUT, _LONGEST_WAIT, _LONGEST_ASKED = 0.5, 15.0, 600.0, 3600.0  # seconds
_AT_ONCE, _MOST = 8, 100_000
_LONGEST_REASON = 1500  # characters, so that a body stays under 20 kB however they are escaped
_OVERLOADED = (429, 502, 504)


class _Retry(NamedTuple):
    wait: float = 0.5
    at: float = 0.0


class Notifier:
    def __init__(self, service: Service, webhook: Webhook) -> None:
        self.service, self.webhook, self.file = service, webhook, service.tokens.file
        self._retries: dict[str, _Retry] = {}
        self._quiet_until = 0.0  # the receiver asked for nothing at all to be sent before then
        self._is_gone = False

    async def run(self) -> None:
        # No proxy and no redirect: a message goes to the operator's URL or nowhere.
        async with httpx2.AsyncClient(trust_env=False, follow_redirects=False) as client:
            while not self._is_gone:
                began = time.monotonic()
                try:
                    unsent = await self._unsent()
                    looked = time.monotonic() - began
                    await self._send_all(client, unsent)
                except Exception as error:
                    looked = _LOOK_EVERY
                    _log.error("Could not look for runs that need a person. %s", describe(error))
                # However many items wait, looking takes at most a twentieth of the time.
                quiet = self._quiet_until - time.monotonic()
                await asyncio.sleep(max(_LOOK_EVERY, 20 * looked, quiet))

    async def _unsent(self) -> dict[str, NeedsPerson]:
        team = self.service.team.name
        needed = await self._needs()
        rows = self.file.execute("SELECT id FROM delivered WHERE team = ?", team)
        delivered = {message_id for (message_id,) in rows}
        if settled := list(delivered - needed.keys()):
            forget = (
                "DELETE FROM delivered WHERE team = ? AND id IN (SELECT value FROM json_each(?))"
            )
            self.file.execute(forget, team, dumps(settled))
        self._retries = {key: retry for key, retry in self._retries.items() if key in needed}
        now = time.monotonic()
        turns = {key: self._retries.get(key, _Retry()).at for key in needed if key not in delivered}
        # New messages first: one that the receiver always fails on must not keep them back.
        due = sorted((key for key in turns if turns[key] <= now), key=turns.__getitem__)
        return {key: self._message(needed[key]) for key in due}

    async def _needs(self) -> dict[str, Pending | RunInfo]:
        service = self.service
        items = await waiting(service, None, _MOST)
        blocked = await service.runs(status="blocked", limit=_MOST)
        return {
            **{item.id: item for item in items},
            **{f"b{fingerprint([run.run_id, run.updated_at])}": run for run in blocked},
        }

    def _message(self, about: Pending | RunInfo) -> NeedsPerson:
        item = about if isinstance(about, Pending) else None
        since = about.created_at if isinstance(about, Pending) else about.updated_at
        page = f"inbox/{item.id}" if item else f"runs/{quote(about.run_id, safe='')}"
        console = self.webhook.console_url
        need = Need(
            kind=item.kind if item else "blocked",
            team=about.path[0] if isinstance(about, Pending) else about.team,
            run_id=about.run_id,
            reason=utf8_safe(about.reason[:_LONGEST_REASON]),
            notice=utf8_safe(notice_of(item)[:_LONGEST_REASON]) if item else None,
            item_id=item.id if item else None,
            tool=item.tool if item else None,
            expires_at=item.expires_at if item else None,
            role=item.role if item else None,
            approvals=item.approvals if item else None,
            url=console and f"{console.rstrip('/')}/#/{page}",
        )
        timestamp = datetime.fromtimestamp(since, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return NeedsPerson(type="run.needs_person", version=1, timestamp=timestamp, data=need)

    async def _send_all(self, client: httpx2.AsyncClient, unsent: dict[str, NeedsPerson]) -> None:
        left = iter(unsent.items())
        until = time.monotonic() + _TIMEOUT  # then look again: some may have been decided

        async def send_some() -> None:
            for message_id, message in left:
                if self._is_gone or not self._quiet_until <= time.monotonic() <= until:
                    return
                await self._send(client, message_id, dumps(message).encode())

        await asyncio.gather(*(send_some() for _ in range(min(_AT_ONCE, len(unsent)))))

    async def _send(self, client: httpx2.AsyncClient, message_id: str, body: bytes) -> None:
        headers = signed_headers(self.webhook, message_id, body)
        request = client.stream(
            "POST", self.webhook.url, content=body, headers=headers, timeout=None
        )
        try:
            async with asyncio.timeout(_TIMEOUT), request as response:
                pass  # its body is not read
        except (httpx2.HTTPError, TimeoutError) as error:
            self._try_later(message_id, type(error).__name__)
            return
        if response.is_success:
            record = "INSERT OR IGNORE INTO delivered VALUES (?, ?)"
            self.file.execute(record, message_id, self.service.team.name)
        elif response.status_code == 410:
            self._is_gone = True
            _log.error("The webhook answered 410 Gone, and gets no more until the server restarts.")
        else:
            asked = _seconds_asked(response.headers.get("retry-after", ""))
            wait = self._try_later(message_id, f"HTTP {response.status_code}", asked)
            if asked or response.status_code in _OVERLOADED:
                # Half its own wait leaves a turn for the others, if only this one is refused.
                self._quiet_until = max(self._quiet_until, time.monotonic() + (asked or wait / 2))

    def _try_later(self, message_id: str, failure: str, at_least: float = 0.0) -> float:
        wait = min(self._retries.get(message_id, _Retry()).wait * 2, _LONGEST_WAIT)
        delay = max(wait * random.uniform(0.8, 1.2), at_least)
        self._retries[message_id] = _Retry(wait, time.monotonic() + delay)
        _log.warning("Webhook %s failed (%s). Trying again in %.0f s.", message_id, failure, delay)
        return delay


def _seconds_asked(retry_after: str) -> float:
    try:
        if retry_after.isdecimal():
            return min(float(retry_after), _LONGEST_ASKED)
        seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), _LONGEST_ASKED)
