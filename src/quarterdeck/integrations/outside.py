"""What MCP servers and remote agents have in common: an address, credentials and foreign names."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from quarterdeck.core.errors import QuarterdeckError, UsageError, describe_failure

TURNED_AWAY = (401, 403, 404, 413, 429)
"""The HTTP statuses which say that a request was not acted on."""


class RemoteError(QuarterdeckError):
    """An MCP server or a remote agent could not be reached, or reported a failure."""

    _is_for_models = True


@dataclass(frozen=True, slots=True)
class Address:
    """`origin` is all that a message may show: a path or a query can hold a key."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    origin: str

    @classmethod
    def of(cls, url: str, headers: Mapping[str, str] | None) -> Address:
        origin = origin_of(url)
        if origin is None:
            raise UsageError("Give the address with its scheme, as in http://localhost:8000/path.")
        for name, value in (headers or {}).items():
            if not isinstance(value, str) or not re.fullmatch(r"[\x20-\x7e]+", value.strip()):
                raise UsageError(
                    f"The header {name!r:.80} is empty, or has a character that no header can. "
                    "Copy its value again."
                )
        return cls(url, {name: value.strip() for name, value in (headers or {}).items()}, origin)

    @property
    def secrets(self) -> list[str]:
        in_query = (value for _, value in parse_qsl(urlsplit(self.url).query))
        return [*(value.split()[-1] for value in self.headers.values()), *in_query]


def origin_of(url: object) -> str | None:
    """The scheme, host and port, or None if this is not an HTTP address."""
    try:
        parts = urlsplit(url if isinstance(url, str) and url.isprintable() else "")
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        return None
    is_http = parts.scheme in ("http", "https") and parts.hostname
    return f"{parts.scheme}://{parts.hostname}:{port}" if is_http else None


def tool_name(name: str, *, unique: bool = False) -> str:
    """A name that every provider accepts. With `unique`, one that was changed gets a suffix."""
    fitted = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if 0 < len(fitted) <= 64 and (fitted == name or not unique):
        return fitted
    return f"{fitted[:57]}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"


def cause_of(error: BaseException, secrets: list[str]) -> str:
    """The first real error, from under the task groups that wrap it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return describe_failure(error, secrets).rstrip(". ")
