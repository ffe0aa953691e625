"""Telling another system when a run needs a person, signed as Standard Webhooks describes.

Nothing is queued: the store says what waits, and the server's file says what was delivered.
Whatever is in the first and not in the second is sent, so a crash at any point loses nothing.
"""

from __future__ import annotations

import asyncio
import base64
import hmac
import logging
import time
from dataclasses import dataclass, field
from urllib.parse import quote

import httpx2

from quarterdeck.core.codec import Json, dumps, fingerprint
from quarterdeck.core.errors import UsageError, describe
from quarterdeck.integrations.outside import origin_of
from quarterdeck.serve.decisions import waiting
from quarterdeck.serve.service import Service

_log = logging.getLogger("quarterdeck")
_LOOK_EVERY, _TIMEOUT, _LONGEST_WAIT = 0.5, 10.0, 600.0  # seconds
_AT_ONCE, _MOST = 8, 100_000


@dataclass(frozen=True, slots=True)
class Webhook:
    """Where to post, and the secret to sign with: `whsec_` and base64, or else plain text.

    With `console_url`, each message has a link to the page on which to act.
    """

    url: str = field(repr=False)  # chat services put a secret in the URL
    secret: str = field(repr=False)
    console_url: str | None = None

    def __post_init__(self) -> None:
        if origin_of(self.url) is None:
            raise UsageError("The webhook's URL must be http:// or https://, then a host.")
        if len(_key(self.secret)) < 16:
            raise UsageError(
                "The webhook needs a secret of 16 bytes or more, as plain text or as whsec_ and "
                "base64. For `quarterdeck serve`, set QUARTERDECK_WEBHOOK_SECRET."
            )


def _signed_headers(secret: str, message_id: str, body: bytes) -> dict[str, str]:
    now = str(int(time.time()))
    digest = hmac.digest(_key(secret), f"{message_id}.{now}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
    }


def _key(secret: str) -> bytes:
    if not secret.startswith("whsec_"):
        return secret.encode(errors="surrogateescape")
    try:
        return base64.b64decode(secret.removeprefix("whsec_") + "==")
    except ValueError:
        return b""


class Notifier:
    def __init__(self, service: Service, webhook: Webhook) -> None:
        self.service, self.webhook, self.file = service, webhook, service.tokens.file
        self._retries: dict[str, tuple[float, float]] = {}  # an id: its last wait, its next try

    async def run(self) -> None:
        # No proxy and no redirect: a message goes to the operator's URL or nowhere.
        async with httpx2.AsyncClient(trust_env=False, follow_redirects=False) as client:
            while True:
                began = time.monotonic()
                try:
                    unsent = await self._unsent()
                    looked = time.monotonic() - began
                    await self._send_all(client, unsent)
                except Exception as error:
                    looked = _LOOK_EVERY
                    _log.error("Could not look for runs that need a person. %s", describe(error))
                # However many items wait, looking takes at most a twentieth of the time.
                await asyncio.sleep(max(_LOOK_EVERY, 20 * looked))

    async def _unsent(self) -> dict[str, Json]:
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
        due = (key for key in needed if self._retries.get(key, (0, 0))[1] <= now)
        return {key: needed[key] for key in due if key not in delivered}

    async def _needs(self) -> dict[str, Json]:
        service, needs = self.service, {}
        for item in await waiting(service, None, _MOST):
            about = {"item_id": item.id, "tool": item.tool, "expires_at": item.expires_at}
            page = f"inbox/{item.id}"
            needs[item.id] = self._message(item.kind, item.run_id, item.reason, page, about)
        for run in await service.runtime.runs(
            team=service.team.name, status="blocked", limit=_MOST
        ):
            page = f"runs/{quote(run.run_id, safe='')}"
            message_id = f"b{fingerprint([run.run_id, run.updated_at])}"
            needs[message_id] = self._message("blocked", run.run_id, run.reason, page, {})
        return needs

    def _message(self, kind: str, run_id: str, reason: str, page: str, more: Json) -> Json:
        console = self.webhook.console_url
        url = console and f"{console.rstrip('/')}/#/{page}"
        data = {"kind": kind, "team": self.service.team.name, "run_id": run_id, "reason": reason}
        return {"type": "run.needs_person", "version": 1, "data": {**data, **more, "url": url}}

    async def _send_all(self, client: httpx2.AsyncClient, unsent: dict[str, Json]) -> None:
        left = iter(unsent.items())
        until = time.monotonic() + _TIMEOUT  # then look again: some may have been decided

        async def send_some() -> None:
            for message_id, message in left:
                await self._send(client, message_id, dumps(message).encode())
                if time.monotonic() > until:
                    return

        await asyncio.gather(*(send_some() for _ in range(min(_AT_ONCE, len(unsent)))))

    async def _send(self, client: httpx2.AsyncClient, message_id: str, body: bytes) -> None:
        headers = _signed_headers(self.webhook.secret, message_id, body)
        request = client.stream(
            "POST", self.webhook.url, content=body, headers=headers, timeout=None
        )
        try:
            async with asyncio.timeout(_TIMEOUT), request as response:  # its body is not read
                failure = None if response.is_success else f"HTTP {response.status_code}"
        except (httpx2.HTTPError, TimeoutError) as error:
            failure = type(error).__name__
        if failure is None:
            record = "INSERT OR IGNORE INTO delivered VALUES (?, ?)"
            self.file.execute(record, message_id, self.service.team.name)
            return
        wait = min(self._retries.get(message_id, (0.5, 0))[0] * 2, _LONGEST_WAIT)
        self._retries[message_id] = (wait, time.monotonic() + wait)
        _log.warning("Webhook %s failed (%s). Trying again in %.0f s.", message_id, failure, wait)
