"""Where a webhook goes, what it says and how it is signed, as Standard Webhooks describes."""

import base64
import hmac
import logging
import time
from dataclasses import dataclass, field
from typing import Literal

from typing_extensions import TypedDict

from quarterdeck.core.errors import UsageError
from quarterdeck.integrations.outside import origin_of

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
