"""The results that the manual's figures are written from, a JSON file each in `results/`."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).with_name("results")


def save(name: str, figures: Any) -> None:
    """Keep `figures` with the command that is running and the commit that it measured."""
    describe = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.check_output(describe, cwd=FOLDER, text=True).strip()
    command = " ".join(["python", *sys.orig_argv[1:]])
    result = {"command": command, "commit": commit, "figures": figures}
    (FOLDER / f"{name}.json").write_text(json.dumps(result, indent=1) + "\n", "utf-8")


def load(name: str) -> Any:
    return _read(name)["figures"]


def _read(name: str) -> Any:
    return json.loads((FOLDER / f"{name}.json").read_text("utf-8"))
