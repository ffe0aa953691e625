"""A language model that runs in this process, with no key and no server."""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from quarterdeck.core.errors import MissingExtra, ModelError, UsageError, describe, needs_extra
from quarterdeck.core.model import Price, Reply, Request
from quarterdeck.core.text import one_line
from quarterdeck.models.local import prompt as local_prompt
from quarterdeck.models.local.download import DEFAULT_MODEL, RECOMMENDED_MODEL, folder_of, say

if TYPE_CHECKING:
    from quarterdeck.models.local.engine import Engine

__all__ = ["DEFAULT_MODEL", "RECOMMENDED_MODEL", "Local"]

# A small model can repeat itself without end, and a CPU would take minutes to reach the usual cap.
_DEFAULT_OUTPUT_TOKENS = 512


class Local:
    """A Hugging Face chat model whose every reply is a valid tool call or a valid answer.

    It writes one reply at a time, off the event loop, and is greedy unless given a temperature.

    Args:
        name: A hub id, or a folder with safetensors weights.
        device: A torch device.
        bits: The size of a weight on a CPU. By default, 8 for SmolLM3-3B and 16 for the rest.
        cache_bytes: The memory for the prompts that agents have already read.
        price: What to charge for tokens, if you want costs reported.
    """

    def __init__(
        self,
        name: str | Path = DEFAULT_MODEL,
        *,
        device: str = "cpu",
        bits: Literal[8, 16] | None = None,
        cache_bytes: int = 4 * 2**30,
        price: Price | None = None,
    ) -> None:
        if bits not in (None, 8, 16) or (bits == 8 and device != "cpu"):
            raise UsageError(f"bits is 16, or 8 on a CPU, not {bits!r} on {device!r}.")
        self._source = str(name) or DEFAULT_MODEL
        self.name = f"local:{self._source}"
        self.price = price
        self._device = device
        self._bits = bits or (8 if self._source == RECOMMENDED_MODEL else 16)
        self._cache_bytes = cache_bytes
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="quarterdeck-local")
        self._engine: Engine | None = None

    async def prepare(self) -> None:
        """Download the model if need be, and load it. Progress goes to stderr."""
        if self._engine is None:
            await self._ready()

    async def complete(self, request: Request) -> Reply:
        if any(message.files for message in request.messages):
            raise ModelError(
                f"{self.name} reads text only, and the conversation holds a file. "
                "Use a hosted model that takes images and PDFs.",
                file_refused=True,
            )
        engine = self._engine or await self._ready()
        from quarterdeck.models.local.engine import Job

        settings = request.settings
        cap = settings.max_output_tokens or _DEFAULT_OUTPUT_TOKENS
        turns = local_prompt.chat(request)
        stop = threading.Event()
        job = Job(
            turns=turns,
            grammar=local_prompt.grammar(request),
            prefix=(request.agent, turns[0]["content"]),
            max_tokens=min(cap, request.max_output_tokens),
            temperature=settings.temperature or 0.0,
            seed=settings.seed,
            stop=stop,
            on_progress=_streamer(request, stop),
            on_long_prompt=lambda size: say(f"Reading {size:,} new tokens for {request.agent} ..."),
        )
        try:
            written = await asyncio.wrap_future(self._thread.submit(engine.write, job))
        except (RuntimeError, MemoryError) as error:
            raise ModelError(f"{self.name} failed: {describe(error)}") from error
        finally:
            stop.set()
        return Reply(
            text=local_prompt.answer_in(written.text, request),
            calls=local_prompt.calls_in(written.text, request),
            tokens=written.tokens,
            model=self._source,
            truncated=not written.finished,
            provider="local",
        )

    async def aclose(self) -> None:
        """Free the model's memory. It is loaded again if it is used again."""
        self._engine = None

    async def _ready(self) -> Engine:
        # A daemon thread, so that Ctrl-C does not wait for the rest of a download.
        folder: Future[Path] = Future()
        threading.Thread(target=self._locate, args=(folder,), daemon=True).start()
        found = await asyncio.wrap_future(folder)
        return await asyncio.wrap_future(self._thread.submit(self._load, found))

    def _locate(self, folder: Future[Path]) -> None:
        if folder.set_running_or_notify_cancel():
            try:
                folder.set_result(folder_of(self._source))
            except Exception as error:
                folder.set_exception(error)

    def _load(self, folder: Path) -> Engine:
        if self._engine is None:
            started = time.monotonic()
            say(f"Loading {self._source} ...")
            # torch's threads spin by default, which is several times slower on a busy machine.
            os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
            try:
                with needs_extra("local", "A local model"):
                    from quarterdeck.models.local.engine import Engine
                self._engine = Engine(folder, self._device, self._cache_bytes, self._bits)
            except MissingExtra:
                raise
            except Exception as error:  # transformers raises many kinds for a bad folder
                raise UsageError(
                    f"Cannot load the model in {folder}: {one_line(describe(error), 300)}"
                ) from error
            say(f"Loaded in {time.monotonic() - started:.0f} s.")
        return self._engine


def _streamer(request: Request, stop: threading.Event) -> Callable[[str], None]:
    """A function for the model's thread, which passes each new piece of answer to the loop."""
    loop, on_text, sent = asyncio.get_running_loop(), request.on_text, 0

    def deliver(piece: str) -> None:
        if on_text and not stop.is_set():
            on_text(piece)

    def progress(text: str) -> None:
        nonlocal sent
        if on_text and (piece := local_prompt.answer_in(text, request)[sent:]):
            sent += len(piece)
            with contextlib.suppress(RuntimeError):  # the loop closed after a cancel
                loop.call_soon_threadsafe(deliver, piece)

    return progress
