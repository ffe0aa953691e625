"""Where a webhook goes, what it says and how it is signed, as Standard Webhooks describes."""

from __future__ import annotations

import asyncio
import base64
import hmac
import logging
import random
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal, NamedTuple
from urllib.parse import quote

import httpx2
from typing_extensions import TypedDict

from quarterdeck.core.errors import UsageError, describe
from quarterdeck.core.results import Pending
from quarterdeck.core.store import RunInfo
from quarterdeck.core.text import utf8_safe
from quarterdeck.integrations.outside import origin_of
from quarterdeck.journal.views import notice_of
from quarterdeck.serve.decisions import waiting
from quarterdeck.serve.service import Service
from quarterdeck.values.codec import dumps, fingerprint

_log = logging.getLogger("quarterdeck")
_PREFIX = "whsec_"


class Need(TypedDict):
    kind: str
    team: str
    run_id: str
    reason: str
    notice: str | None
    item_id: str | None
    tool: str | None
    expires_at: float | None
    role: str | None
    approvals: int | None
    url: str | None


class NeedsPerson(TypedDict):
    """A run waits for a person. `timestamp` is when it began to, in ISO 8601."""

    type: Literal["run.needs_person"]
    version: Literal[1]
    timestamp: str
    data: Need


@dataclass(frozen=True, slots=True)
class Webhook:
    """Where to post, and the secret to sign with: `whsec_` and base64, or else plain text.

    With `console_url`, each message has a link to the page on which to act. While you change
    the secret, give the one before as `old_secret`, and each message is signed with both.

    `quarterdeck serve` reads the two from QUARTERDECK_WEBHOOK_SECRET and
    QUARTERDECK_WEBHOOK_OLD_SECRET. A plain-text secret signs twice: as its own bytes, and as
    Standard Webhooks' libraries read it. `reason` and `notice` are cut at 1,500 characters.

    A failed message is sent again, across restarts, at jittered intervals that double from 1 second
    to 10 minutes. After 410, nothing is sent until the server restarts. 429, 502, 504 or a
    `Retry-After` holds all messages back, for up to an hour. No redirect is followed, and no proxy
    is used.
    """

    url: str = field(repr=False)  # chat services put a secret in the URL
    secret: str = field(repr=False)
    console_url: str | None = None
    old_secret: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if origin_of(self.url) is None:
            raise UsageError("The webhook's URL must be http:// or https://, then a host.")
        for secret in _secrets(self):
            _check(secret)


def signed_headers(webhook: Webhook, message_id: str, body: bytes) -> dict[str, str]:
    now = str(int(time.time()))
    signed = f"{message_id}.{now}.".encode() + body
    keys = [key for secret in _secrets(webhook) for key in _keys(secret) if key]
    digests = (base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in keys)
    return {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": now,
        "webhook-signature": " ".join(f"v1,{digest}" for digest in digests),
    }


def _secrets(webhook: Webhook) -> list[str]:
    return [webhook.secret] if webhook.old_secret is None else [webhook.secret, webhook.old_secret]


def _keys(secret: str) -> list[bytes]:
    """A receiver may take plain text as its bytes or, as the standard's libraries do, as base64."""
    try:
        decoded = base64.b64decode(secret.removeprefix(_PREFIX) + "==")
    except ValueError:
        decoded = b""
    if secret.startswith(_PREFIX):
        return [decoded]
    return [secret.encode(errors="surrogateescape"), decoded]


def _check(secret: str) -> None:
    keys = _keys(secret)
    if len(keys[0]) < 16 or secret.startswith(("whsk_", "whpk_")):
        raise UsageError(
            "The webhook needs a shared secret of 16 bytes or more, as whsec_ and base64 or as "
            "plain text. For `quarterdeck serve`, set QUARTERDECK_WEBHOOK_SECRET."
        )
    if not keys[-1]:
        _log.warning(
            "The webhook's secret is not base64, so give it to a Standard Webhooks library as "
            "bytes. One made of whsec_ and base64 works in every library as it is."
        )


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
