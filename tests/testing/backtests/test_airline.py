import os
import runpy
from pathlib import Path

import pytest

from benchmarks import airline, stored

ROOT = Path(__file__).parents[3]


def test_the_published_table_is_what_the_example_prints(monkeypatch):
    folder = Path(os.environ.get("TAU_AIRLINE") or ROOT.parent / "shared" / "tau-airline")
    if not folder.is_dir() and os.environ.get("CI") != "true":
        pytest.skip("set TAU_AIRLINE to a folder of τ-bench's airline conversations")
    monkeypatch.setenv("TAU_AIRLINE", str(folder))
    monkeypatch.syspath_prepend(ROOT / "examples" / "airline")
    table = runpy.run_path(str(ROOT / "examples" / "airline" / "airline.py"))["table"]()
    assert f"\n{table}\n\n" in (ROOT / "examples" / "airline" / "README.md").read_text("utf-8")
    counts = [line.strip("| ").split(" | ")[-2:] for line in table.splitlines()[2:]]
    assert [sum(map(int, column)) for column in zip(*counts, strict=True)] == [41, 47]
    assert airline.measure() == stored.load("airline")
