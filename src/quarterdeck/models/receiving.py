"""Reading a response, whole or as a stream of events."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import cast

import httpx2

from quarterdeck.core.errors import describe
from quarterdeck.values.codec import Json, loads

MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError)
"""What reading JSON of an unexpected shape raises."""


class Unusable(Exception):
    """A response of status 200 that holds no answer."""


class WindowFull(Exception):
    """A response of status 200 which shows that the request outgrew the model's window."""


class Assembly(ABC):
    """Builds in `data`, from a stream's events, the body that an unstreamed call would return.

    `complete` says that the reply is whole, and `closed` that not even its usage is still to come.
    """

    def __init__(self) -> None:
        self.data: dict[str, Json] = {}
        self.complete = False
        self.closed = False

    @abstractmethod
    def add(self, event: Json) -> str:
        """Take in an event, and return any text of the answer that it holds."""

    def end(self) -> None:
        """Take in the `[DONE]` marker."""
        self.closed = True


def parsed(response: httpx2.Response) -> Json:
    """The body as JSON, or else as text."""
    try:
        text = response.content.decode("utf-8-sig", errors="replace")
    except httpx2.ResponseNotRead:  # the connection broke after the status line
        return ""
    try:
        return loads(text)
    except ValueError:
        return text


async def follow(
    response: httpx2.Response, assembly: Assembly, on_text: Callable[[str], None]
) -> Json:
    """Read a stream to its end, and return the body that it adds up to."""
    if "text/event-stream" not in response.headers.get("content-type", "").lower():
        await response.aread()
        return parsed(response)
    source = aiter(httpx2.EventSource(response, max_event_size=None))
    async with aclosing(cast("AsyncGenerator[httpx2.ServerSentEvent, None]", source)) as events:
        async for event in events:
            payload = event.data.strip()
            if payload == "[DONE]":
                assembly.end()
            elif payload:
                try:
                    text = assembly.add(loads(payload))
                except MISSHAPEN as error:
                    raise Unusable(f"its stream is malformed ({describe(error)})") from None
                if text:
                    on_text(text)
            if assembly.data.get("error"):
                return assembly.data
            if assembly.closed:
                # Reading to the end lets the connection be used again.
                with suppress(TimeoutError, httpx2.HTTPError):
                    async with asyncio.timeout(0.1):
                        async for _ in events:
                            pass
                break
    if not assembly.complete:
        raise Unusable("its stream ended before the reply did")
    return assembly.data
