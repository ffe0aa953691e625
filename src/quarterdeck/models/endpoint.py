"""Where a hosted model is, and the key that may be sent there."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from quarterdeck.core.errors import UsageError

_KEY_SHAPED = re.compile(r"\bsk-[\w*-]{8,}")
_HEADER_SAFE = re.compile(r"[\x21-\x7e]*")


@dataclass(frozen=True, slots=True)
class Endpoint:
    """`shown` is the address without credentials. `official` is true for the maker's own API."""

    url: str = field(repr=False)
    key: str = field(repr=False)
    key_variable: str
    shown: str
    official: bool

    def scrub(self, text: str) -> str:
        """`text` without our credentials, which servers and proxies quote in their errors."""
        password = urlsplit(self.url).password or ""
        for secret in (self.key, password, unquote(password)):
            if len(secret) >= 6:  # a shorter one is a placeholder, and would match ordinary words
                text = text.replace(secret, "[key]")
        return _KEY_SHAPED.sub("[key]", text)


def setting(variable: str) -> str:
    """An environment variable. A blank one, as a .env template leaves it, is not set."""
    return os.environ.get(variable, "").strip()


def find_endpoint(
    *,
    base_url: str | None,
    api_key: str | None,
    usual_url: str,
    url_variable: str,
    key_variable: str,
    official_host: str,
) -> Endpoint:
    """Settle the address and key. `usual_url` is the environment's address, or else the maker's.

    The environment's key goes only to that address or the maker's, never to some other `base_url`.
    """
    url = (base_url or usual_url).strip().rstrip("/")
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        valid = parts.scheme in ("http", "https") and parts.port != 0 and url.isprintable()
    except ValueError:
        host, valid = "", False
    if not host or not valid or " " in url or parts.query:
        raise UsageError(
            f"{'base_url' if base_url else url_variable} is not a server's address. "
            "Write it with its scheme and no query, as in http://localhost:8000/v1."
        )
    official = host == official_host or host.endswith(f".{official_host}")
    key = (api_key or "").strip()
    if not key and (official or url == usual_url.rstrip("/")):
        key = setting(key_variable)
    if official and not key:
        raise UsageError(
            f"No API key for {host}. Set {key_variable}, or pass api_key= to the model. "
            f"For a server of your own, set {url_variable}."
        )
    if not _HEADER_SAFE.fullmatch(key):
        raise UsageError(
            f"{'api_key' if api_key else key_variable} holds a space or a character that no key "
            "has. Copy the key again."
        )
    shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return Endpoint(url, key, key_variable, shown, official)
