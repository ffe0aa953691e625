"""A language model that runs in this process, from a folder or the Hugging Face hub."""

from __future__ import annotations

import asyncio
import contextlib
import importlib.util
import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from quarterdeck.core.errors import MissingExtra, ModelError, UsageError, describe, needs_extra
from quarterdeck.core.model import Price, Reply, Request
from quarterdeck.core.text import one_line
from quarterdeck.models.local import prompt as local_prompt

if TYPE_CHECKING:
    from quarterdeck.models.local.engine import Engine


# A small model can repeat itself without end, and a CPU would take minutes to reach the usual cap.
_DEFAULT_OUTPUT_TOKENS = 512
DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"
# Repositories often hold the same weights in other formats too, at many times the size.
_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer*",
    "special_tokens_map.json",
    "chat_template.*",
    "vocab.json",
    "merges.txt",
    "model*.safetensors",
    "model.safetensors.index.json",
]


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
        self._bits = bits or (8 if self._source == DEFAULT_MODEL else 16)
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
        from quarterdeck.models.local.engine import ReplyJob

        settings = request.settings
        cap = settings.max_output_tokens or _DEFAULT_OUTPUT_TOKENS
        turns = local_prompt.chat(request)
        stop = threading.Event()
        job = ReplyJob(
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
    loop = asyncio.get_running_loop()
    on_text = request.on_text
    sent = 0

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


class _Needs(NamedTuple):
    """In gigabytes."""

    disk: float
    memory: float


_NEEDS = {"HuggingFaceTB/SmolLM2-1.7B-Instruct": _Needs(3.4, 4), DEFAULT_MODEL: _Needs(6.2, 6)}


def folder_of(source: str) -> Path:
    """The folder of a hub id or a path. A model that is not in the cache is downloaded."""
    path = Path(source).expanduser()
    if path.is_dir() or path.is_absolute() or source.startswith("."):
        if not _is_whole(path):
            raise UsageError(
                f"There is no model in {path}. The folder needs config.json, the tokenizer's "
                "files and safetensors weights."
            )
        return path
    # Found now, so that a missing library is not discovered after a long download.
    with needs_extra("local", "A local model"):
        for library in ("torch", "transformers", "llguidance"):
            if importlib.util.find_spec(library) is None:
                raise ModuleNotFoundError(name=library)
        from huggingface_hub import constants, snapshot_download
    with contextlib.suppress(OSError, ValueError):
        path = Path(snapshot_download(source, allow_patterns=_FILES, local_files_only=True))
        if _is_whole(path):
            return path
    if needs := _NEEDS.get(source):
        _check_room(source, needs, Path(constants.HF_HUB_CACHE))
    say(f"Downloading {source}{f' ({needs.disk} GB)' if needs else ''}, once ...")
    try:
        path = Path(snapshot_download(source, allow_patterns=_FILES))
    except Exception as error:  # the hub's own errors, its HTTP client's and the disk's
        raise UsageError(
            f"Cannot download the model '{source}': {one_line(describe(error), 200)} "
            "Check the id, the network and the disk, or give a folder as local:./FOLDER."
        ) from error
    if not _is_whole(path):
        raise UsageError(f"'{source}' has no safetensors weights. Choose a model that has them.")
    return path


def _check_room(source: str, needs: _Needs, cache: Path) -> None:
    """Refuse a download that could not finish, or whose model could not then be loaded."""
    blobs = cache / f"models--{source.replace('/', '--')}" / "blobs"
    begun = sum(file.stat().st_size for file in blobs.glob("*"))
    nearest = next(folder for folder in (cache, *cache.parents) if folder.exists())
    if (free := (shutil.disk_usage(nearest).free + begun) / 1e9) < needs.disk:
        raise UsageError(
            f"{source} is a {needs.disk} GB download, and {cache} has {free:.1f} GB free. "
            "Make room, or set HF_HOME to a folder on a larger disk."
        )
    if hasattr(os, "sysconf"):  # which Windows lacks
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
        if memory < needs.memory:
            raise UsageError(
                f"{source} needs at least {needs.memory} GB of memory, and this machine has "
                f"{memory:.1f} GB. Choose a smaller model, or a hosted one."
            )


def _is_whole(folder: Path) -> bool:
    """False for a download that was cut short."""
    weights = {"model.safetensors"}
    with contextlib.suppress(OSError, ValueError, KeyError):
        index = json.loads((folder / "model.safetensors.index.json").read_bytes())
        weights = set(index["weight_map"].values())
    return all((folder / n).is_file() for n in ("config.json", "tokenizer_config.json", *weights))


def say(message: str) -> None:
    print(one_line(message, 300), file=sys.stderr, flush=True)
