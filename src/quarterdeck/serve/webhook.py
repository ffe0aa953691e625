"""Telling another system of needs, decisions and writes, as Standard Webhooks describes.

The store says what waits, and the server's file says what was delivered. Whatever is in the first
and not in the second is sent, so a crash at any point loses nothing. News of decisions and of
writes stays in the store until it is delivered.
"""

from __future__ import annotations

import asyncio
import base64
import contextlib
import logging
import random
import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from urllib.parse import quote

import httpx2
import standardwebhooks

from quarterdeck.core.errors import CorruptJournal, NotFound, UsageError, describe
from quarterdeck.core.options import Flag, check_option
from quarterdeck.core.results import Pending, Status
from quarterdeck.core.store import News, RunInfo, RunQuery
from quarterdeck.core.text import utf8_safe
from quarterdeck.integrations.outside import origin_of
from quarterdeck.journal import kinds
from quarterdeck.journal.views import notice_of
from quarterdeck.kernel import settling
from quarterdeck.serve import shapes
from quarterdeck.serve.decisions import waiting
from quarterdeck.serve.news import Subscription, decision_on
from quarterdeck.serve.reminders import Reminder, reminders
from quarterdeck.serve.service import Service
from quarterdeck.values.codec import Json, dumps, fingerprint

_log = logging.getLogger("quarterdeck")

_PREFIX = "whsec_"
_SHORTEST_KEY = 16  # bytes
_LOOK_EVERY = 0.5  # seconds, as are the next three
_TIMEOUT = 15.0
_LONGEST_WAIT = 600.0
_LONGEST_ASKED = 3600.0
_AT_ONCE = 8  # messages
_MOST = 100_000  # items, and as many blocked runs
_LONGEST_REASON = 1500  # characters, so that a body stays under 20 kB however they are escaped
_OVERLOADED = (429, 502, 504)
# The ids that a runtime and a server make. Any other may name a customer, or stem from a ticket.
_OUR_RUN_ID = re.compile("r[0-9a-f]{16}|r[0-9a-f]{24}")


@dataclass(frozen=True, slots=True)
class Webhook:
    """Where to post, and the secret to sign with: `whsec_`, then 16 or more bytes in base64.

    With `console_url`, each message has a link to the page on which to act. While you change
    the secret, give the one before as `old_secret`, and each message is signed with both.

    `quarterdeck serve` reads the two from QUARTERDECK_WEBHOOK_SECRET and
    QUARTERDECK_WEBHOOK_OLD_SECRET.

    With `content`, a message also has what may hold a customer's data: its `reason` and `notice`,
    cut at 1,500 characters, and a run id that your application chose.

    A failed message is sent again, across restarts, at jittered intervals that double from 1 second
    to 10 minutes. After 410, nothing is sent until the server restarts. 429, 502, 504 or a
    `Retry-After` holds all messages back, for up to an hour. No redirect is followed, and no proxy
    is used.
    """

    url: str = field(repr=False)  # chat services put a secret in the URL
    secret: str = field(repr=False)
    console_url: str | None = None
    old_secret: str | None = field(default=None, repr=False)
    content: bool = False

    def __post_init__(self) -> None:
        if origin_of(self.url) is None:
            raise UsageError("The webhook's URL must be http:// or https://, then a host.")
        check_option("The webhook's content", self.content, Flag, UsageError)
        _check_secret("secret", self.secret)
        if self.old_secret is not None:
            _check_secret("old_secret", self.old_secret)


def _check_secret(name: str, secret: object) -> None:
    """Receivers disagree on which key a secret without the prefix stands for, so it is refused."""
    key = b""
    if isinstance(secret, str) and secret.startswith(_PREFIX):
        with contextlib.suppress(ValueError):
            key = base64.b64decode(secret.removeprefix(_PREFIX) + "==")  # padding is optional
    if len(key) < _SHORTEST_KEY:
        raise UsageError(
            f"The webhook's {name} must be {_PREFIX}, then {_SHORTEST_KEY} or more bytes in "
            f"base64, as in {_PREFIX}$(openssl rand -base64 32). If your receiver has a plain "
            f"secret, put {_PREFIX} before it where it gives a Standard Webhooks library that "
            f"text, or before its base64 where it uses the text's bytes. `quarterdeck serve` "
            f"reads QUARTERDECK_WEBHOOK_{name.upper()}."
        )


class _Retry(NamedTuple):
    wait: float = 0.5
    at: float = 0.0


class _Blocked(NamedTuple):
    """A blocked run, with the `seq` and the time of the ending that blocked it."""

    run: RunInfo
    seq: int
    time: float


_Subject = Pending | Reminder | _Blocked | News


class Notifier:
    """Posts each need for a person under an id that follows from the journal.

    So the id stays the same whatever touches the run's row, and in whichever process.
    """

    def __init__(self, service: Service, webhook: Webhook) -> None:
        self.service = service
        self.webhook = webhook
        self.file = service.people.tokens.file
        self.subscription = Subscription(service, webhook.url)
        secrets = filter(None, (webhook.secret, webhook.old_secret))
        self._signers = [standardwebhooks.Webhook(secret) for secret in secrets]
        self._blocked: dict[str, _Blocked] = {}  # by run id, as of the last look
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
                    await self.subscription.flush()
                except Exception as error:
                    looked = _LOOK_EVERY
                    _log.error(
                        "Could not look for what the webhook is to hear. %s", describe(error)
                    )
                # However many items wait, looking takes at most a twentieth of the time.
                quiet = self._quiet_until - time.monotonic()
                await asyncio.sleep(max(_LOOK_EVERY, 20 * looked, quiet))

    async def _unsent(self) -> dict[str, _Subject]:
        team = self.service.team.name
        # Needs come first, so that a backlog of news keeps no person waiting.
        needed: dict[str, _Subject] = {
            **await self._needs(),
            **await self.subscription.undelivered(),
        }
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
        return {key: needed[key] for key in due}

    async def _needs(self) -> dict[str, Pending | Reminder | _Blocked]:
        items = await waiting(self.service, None, None, _MOST)
        needs: dict[str, Pending | Reminder | _Blocked] = {item.id: item for item in items}
        needs |= reminders(items, self.service.remind_after)
        runs = await self.service.runs(None, RunQuery(status=Status.BLOCKED, limit=_MOST))
        found = [await self._blocking_of(run) for run in runs]
        self._blocked = {each.run.run_id: each for each in found if each is not None}
        for run_id, blocked in self._blocked.items():
            needs[f"b{fingerprint([run_id, blocked.seq, blocked.time])}"] = blocked
        return needs

    async def _blocking_of(self, run: RunInfo) -> _Blocked | None:
        """None if the run has moved on since it was listed."""
        known = self._blocked.get(run.run_id)
        if known is not None and known.run.updated_at == run.updated_at:
            return known  # a journal is read again only if its row has changed
        try:
            events = await self.service.runtime.events(run.run_id)
        except NotFound:
            return None
        except CorruptJournal:  # it needs a person all the more, and must not hide the others
            return _Blocked(run, seq=0, time=run.created_at)
        last = next(kinds.ENDING.among(reversed(events)), None)
        if last is None:
            return None
        event, ending = last
        return _Blocked(run, event.seq, event.time) if ending["status"] == Status.BLOCKED else None

    def _message(self, about: Pending | Reminder | _Blocked) -> shapes.NeedsPerson:
        if isinstance(about, Reminder):
            return self._message(about.item) | {"type": about.type, "timestamp": _iso(about.due_at)}
        if isinstance(about, Pending):
            since = about.created_at
            need = shapes.Need(
                kind=about.kind,
                team=about.path[0],
                run_id=self._run_id(about.run_id),
                reason=self._text(about.reason),
                notice=self._text(notice_of(about)),
                item_id=about.id,
                tool=about.tool,
                expires_at=about.expires_at,
                role=about.role,
                approvals=about.approvals,
                url=self._link(f"inbox/{about.id}"),
            )
        else:
            since = about.time
            run_id = self._run_id(about.run.run_id)
            page = f"runs/{quote(run_id, safe='')}" if run_id else "runs?status=blocked"
            need = shapes.Need(
                kind="blocked",
                team=about.run.team,
                run_id=run_id,
                reason=self._text(about.run.reason),
                notice=None,
                item_id=None,
                tool=None,
                expires_at=None,
                role=None,
                approvals=None,
                url=self._link(page),
            )
        return shapes.NeedsPerson(
            type="run.needs_person", version=2, timestamp=_iso(since), data=need
        )

    async def _news(self, news: News) -> shapes.WriteEnded | shapes.ItemDecided:
        store = self.service.runtime.store
        timestamp = _iso(news.time)
        if news.about == "write":
            write = await settling.row_of(store, news.key)
            ended = shapes.Ended(
                team=news.team,
                run_id=self._run_id(write.run_id or ""),
                idempotency_key=news.key,
                tool=write.tool,
                outcome=news.state,
            )
            return shapes.WriteEnded(type="write.ended", version=2, timestamp=timestamp, data=ended)
        item = await store.item(news.key)
        decided = shapes.Decided(
            kind=item.kind,
            team=news.team,
            run_id=self._run_id(item.run_id),
            item_id=item.id,
            tool=item.tool,
            decision=await decision_on(store, item),
        )
        return shapes.ItemDecided(type="item.decided", version=2, timestamp=timestamp, data=decided)

    def _text(self, text: str) -> str | None:
        return utf8_safe(text[:_LONGEST_REASON]) if self.webhook.content else None

    def _run_id(self, run_id: str) -> str | None:
        may_be_sent = self.webhook.content or _OUR_RUN_ID.fullmatch(run_id)
        return run_id if run_id and may_be_sent else None

    def _link(self, page: str) -> str | None:
        console = self.webhook.console_url
        return console and f"{console.rstrip('/')}/#/{page}"

    async def _send_all(self, client: httpx2.AsyncClient, unsent: dict[str, _Subject]) -> None:
        left = iter(unsent.items())
        until = time.monotonic() + _TIMEOUT  # then look again: some may have been decided

        async def send_some() -> None:
            for message_id, about in left:
                if self._is_gone or not self._quiet_until <= time.monotonic() <= until:
                    return
                if isinstance(about, News):
                    await self._send_news(client, message_id, about)
                elif await self._send(client, message_id, self._message(about)):
                    record = "INSERT OR IGNORE INTO delivered VALUES (?, ?)"
                    self.file.execute(record, message_id, self.service.team.name)

        await asyncio.gather(*(send_some() for _ in range(min(_AT_ONCE, len(unsent)))))

    async def _send_news(self, client: httpx2.AsyncClient, message_id: str, news: News) -> None:
        # Of an item whose run is gone or unreadable there is nothing left to tell.
        with contextlib.suppress(NotFound, CorruptJournal):
            if not await self._send(client, message_id, await self._news(news)):
                return
        self.subscription.mark_delivered(news)

    async def _send(self, client: httpx2.AsyncClient, message_id: str, message: Json) -> bool:
        """Whether it was delivered."""
        body = dumps(message).encode()
        now = datetime.now(UTC)
        signatures = (signer.sign(message_id, now, body) for signer in self._signers)
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signatures),
        }
        request = client.stream(
            "POST", self.webhook.url, content=body, headers=headers, timeout=None
        )
        try:
            async with asyncio.timeout(_TIMEOUT), request as response:
                pass  # its body is not read
        except (httpx2.HTTPError, TimeoutError) as error:
            self._try_later(message_id, type(error).__name__)
            return False
        if response.is_success:
            return True
        if response.status_code == 410:
            self._is_gone = True
            _log.error("The webhook answered 410 Gone, and gets no more until the server restarts.")
        else:
            asked = _seconds_asked(response.headers.get("retry-after", ""))
            wait = self._try_later(message_id, f"HTTP {response.status_code}", asked)
            if asked or response.status_code in _OVERLOADED:
                # Half its own wait leaves a turn for the others, if only this one is refused.
                self._quiet_until = max(self._quiet_until, time.monotonic() + (asked or wait / 2))
        return False

    def _try_later(self, message_id: str, failure: str, at_least: float = 0.0) -> float:
        wait = min(self._retries.get(message_id, _Retry()).wait * 2, _LONGEST_WAIT)
        delay = max(wait * random.uniform(0.8, 1.2), at_least)
        self._retries[message_id] = _Retry(wait, time.monotonic() + delay)
        _log.warning("Webhook %s failed (%s). Trying again in %.0f s.", message_id, failure, delay)
        return delay


def _iso(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _seconds_asked(retry_after: str) -> float:
    try:
        if retry_after.isdecimal():
            return min(float(retry_after), _LONGEST_ASKED)
        seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), _LONGEST_ASKED)
