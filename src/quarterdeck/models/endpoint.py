"""Where a hosted model is, and the key that may be sent there."""

from __future__ import annotations

import asyncio
import inspect
import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from quarterdeck.core.errors import UsageError

Key = str | Callable[[], str | Awaitable[str]]

_KEY_SHAPED = re.compile(r"\bsk-[\w*-]{8,}|\beyJ[\w-]{8,}\.[\w.-]{8,}")  # the second is a JWT
_HEADER_SAFE = re.compile(r"[\x21-\x7e]*")


@dataclass(frozen=True, slots=True)
class ModelEndpoint:
    """`shown` is the address without credentials. `official` is true for the maker's own API.

    In place of a `key` there may be a function that gives one, or the user's own SDK `client`.
    """

    url: str = field(repr=False)
    key: str = field(repr=False)
    key_variable: str
    shown: str
    official: bool
    key_function: Callable[[], str | Awaitable[str]] | None = field(default=None, repr=False)
    client: Any = field(default=None, repr=False)

    async def fresh_key(self) -> str:
        """What `key_function` gives now. It may block, as a cloud's token provider does."""
        assert self.key_function is not None
        key = await asyncio.to_thread(self.key_function)
        if inspect.isawaitable(key):
            key = await key
        if not isinstance(key, str) or not key.strip():
            raise UsageError(f"The api_key function gave no key, but a {type(key).__name__}.")
        return _checked_key(key, "What the api_key function gave")

    def scrub(self, text: str, *sent: str) -> str:
        """`text` without our credentials, which servers and proxies quote in their errors."""
        password = urlsplit(self.url).password or ""
        for secret in (self.key, password, unquote(password), *sent):
            if len(secret) >= 6:  # a shorter one is a placeholder, and would match ordinary words
                text = text.replace(secret, "[key]")
        return _KEY_SHAPED.sub("[key]", text)


def setting(variable: str) -> str:
    """An environment variable. A blank one, as a .env template leaves it, is not set."""
    return os.environ.get(variable, "").strip()


def find_endpoint(
    *,
    base_url: str | None,
    api_key: Key | None,
    usual_url: str,
    url_variable: str,
    key_variable: str,
    official_host: str,
) -> ModelEndpoint:
    """Settle the address and key. `usual_url` is the environment's address, or else the maker's.

    The environment's key goes only to that address or the maker's, never to some other `base_url`.
    """
    url = (base_url or usual_url).strip().rstrip("/")
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        valid = parts.scheme in ("http", "https") and parts.port != 0 and url.isprintable()
    except ValueError:
        host = ""
        valid = False
    if not host or not valid or " " in url or parts.query:
        raise UsageError(
            f"{'base_url' if base_url else url_variable} is not a server's address. "
            "Write it with its scheme and no query, as in http://localhost:8000/v1."
        )
    official = _is_at(host, official_host)
    if callable(api_key):
        return ModelEndpoint(url, "", key_variable, _shown(url), official, key_function=api_key)
    if not isinstance(api_key, str | None):
        raise UsageError(
            f"api_key must be text or a function that returns it, not a {type(api_key).__name__}."
        )
    key = (api_key or "").strip()
    if not key and (official or url == usual_url.rstrip("/")):
        key = setting(key_variable)
    if official and not key:
        raise UsageError(
            f"No API key for {host}. Set {key_variable}, or pass api_key= to the model. "
            f"For a server of your own, set {url_variable}."
        )
    key = _checked_key(key, "api_key" if api_key else key_variable)
    return ModelEndpoint(url, key, key_variable, _shown(url), official)


def client_endpoint(
    client: Any, *, also_given: bool, resource: str, example: str, official_host: str
) -> ModelEndpoint:
    """Where the user's own SDK client points. `resource` is an attribute that only its SDK has."""
    if also_given:
        raise UsageError("With client=, give base_url and api_key to the client, not the model.")
    if not (hasattr(client, resource) and inspect.iscoroutinefunction(getattr(client, "post", 0))):
        raise UsageError(
            f"client must be an asynchronous client, such as {example}(), "
            f"not a {type(client).__name__}."
        )
    url = str(client.base_url).rstrip("/")
    official = _is_at(urlsplit(url).hostname or "", official_host)
    # The copy shares the user's connections. Retrying is the kernel's job, and is journaled.
    return ModelEndpoint(
        url, "", "", _shown(url), official, client=client.with_options(max_retries=0)
    )


def _is_at(host: str, domain: str) -> bool:
    return host == domain or host.endswith(f".{domain}")


def _shown(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")


def _checked_key(key: str, source: str) -> str:
    if not _HEADER_SAFE.fullmatch(key := key.strip()):
        raise UsageError(
            f"{source} holds a space or a character that no key has. Copy the key again."
        )
    return key
