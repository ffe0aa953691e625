"""Finding a model's files, in a folder or on the Hugging Face hub."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from quarterdeck.core.errors import UsageError, describe, needs_extra
from quarterdeck.core.text import one_line

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
RECOMMENDED_MODEL = "HuggingFaceTB/SmolLM3-3B"


class _Needs(NamedTuple):
    """In gigabytes."""

    disk: float
    memory: float


_NEEDS = {DEFAULT_MODEL: _Needs(3.4, 4), RECOMMENDED_MODEL: _Needs(6.2, 6)}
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
