"""The README and the manual give the figures that are stored in benchmarks/."""

import json

import pytest

from benchmarks import publish, stored
from benchmarks.drills import desk
from benchmarks.drills import figures as drill_figures
from benchmarks.soaks import figures as soak_figures


def test_the_pages_match_the_stored_results():
    for page, text in publish.pages().items():
        assert page.read_text("utf-8") == text, "run `python -m benchmarks.publish`"


@pytest.mark.parametrize("blocks", [{}, {"kept": "", "other": ""}])
def test_a_marker_and_a_source_need_each_other(blocks, tmp_path):
    (page := tmp_path / "page.md").write_text("<!-- kept -->\n7\n<!-- end -->\n")
    with pytest.raises(SystemExit, match="needs a marker and a source"):
        publish.filled(page, blocks)


def test_a_fault_reaches_the_headlines(tmp_path, monkeypatch):
    results = {
        "kill": stored.load("kill") | {"faults": ["paid twice"]},
        "drill": desk.totals([desk.play_slice(0, 5, float("inf"))]) | {"failed_runs": 2},
    }
    for name, figures in results.items():
        (tmp_path / f"{name}.json").write_text(json.dumps({"figures": figures}))
    monkeypatch.setattr(stored, "FOLDER", tmp_path)
    assert soak_figures.headlines()[0][1] == "faults: 1"
    assert drill_figures.headlines()[0][1] == "failed runs: 2"
    assert "| Runs that broke a guarantee or the policy | 2 |" in drill_figures.blocks()["drill"]
