import io
from dataclasses import replace
from decimal import Decimal
from xml.etree import ElementTree

import pytest
from rich.console import Console

from quarterdeck.compare.analysis import analyse
from quarterdeck.compare.gate import check_gate
from quarterdeck.compare.report.exports import write_files
from quarterdeck.compare.report.page import build_grid, checklist
from quarterdeck.compare.report.terminal import print_summary
from quarterdeck.compare.results import read_results, read_trials
from quarterdeck.core.errors import UsageError
from tests.compare.made_up import HOSTILE, analysed, manifest, saved, trials


def test_exported_rows_read_back_the_same(tmp_path):
    extras = {"artifact": '=HYPERLINK("x")\nmore', "failure_modes": {"cycles": 1}}
    rows = trials("-a", 2, 3, cost=Decimal("1.234"), latency_ms=12.125, **extras)
    write_files(analysed(rows), csv=tmp_path / "a.csv", jsonl=tmp_path / "a.jsonl")
    assert read_trials(tmp_path / "a.csv") == read_trials(tmp_path / "a.jsonl") == rows
    assert "\"'=HYPERLINK" in (tmp_path / "a.csv").read_text(encoding="utf-8")


def test_an_export_cannot_replace_the_results(tmp_path):
    folder = saved(tmp_path, trials("a", 1, 1), manifest("a"))
    with pytest.raises(UsageError, match="is an input"):
        write_files(analyse(read_results(tmp_path)), csv=folder.trials_file)


def test_junit_counts_failures_grader_errors_and_the_gate(tmp_path):
    rows = trials(HOSTILE, 3, 4, detail=HOSTILE + "\udc00")
    rows[0] = replace(rows[0], unsafe_actions_executed=1)
    rows[1] = replace(rows[1], grader_error="timed out")
    analysis = analysed(rows)
    write_files(analysis, check_gate(analysis), junit=tmp_path / "junit.xml")
    root = ElementTree.parse(tmp_path / "junit.xml").getroot()
    counts = [[int(e.get(n)) for n in ("tests", "failures", "errors")] for e in (root, *root)]
    assert counts == [[6, 4, 1], [4, 2, 1], [2, 2, 0]]


def test_the_summary_prints_names_as_text():
    analysis = analysed(trials(HOSTILE, 40), trials("single", 10))
    console = Console(file=io.StringIO(), width=200, force_terminal=False)
    print_summary(console, analysis, check_gate(analysis))
    text = console.file.getvalue()
    assert "[/b]" in text and "wins." in text and "Gate passed" in text
    assert "\x1b" not in text and "\u202e" not in text


def test_the_checklist_is_ticked_from_facts(tmp_path):
    def ticked():
        return {item.claim for item in checklist(analyse(read_results(tmp_path))) if item.done}

    rows = trials("single", 1, 1, trace_id="trace-1")
    folder = saved(tmp_path, rows, manifest("single"), lambda _: [{}])
    before = ticked()
    folder.trace_file("trace-1").unlink()
    folder.write_manifest(manifest("single", hypotheses=("Thought of later.",), hashes={}))
    assert before - ticked() == {
        "Traces are kept, failed runs' too",
        "Hypotheses and constraints were set before the run",
        "Prompts, tools, policy, limits and cases are hashed",
    }
    assert not any("real model" in claim or "repeated" in claim for claim in before)


def test_a_page_that_is_full_keeps_the_failed_trials_traces(tmp_path):
    rows = [replace(t, trace_id=f"trace-{t.case_id}") for t in trials("a", 3, 4)]
    saved(tmp_path, rows, manifest("a"), lambda _: [{"text": "x" * 3000}] * 200)
    grid = build_grid(analyse(read_results(tmp_path)), budget=1)
    assert grid.traces_left_out == 3
    assert grid.cases[3] == ["003", "", [[["fail", "0", 0, 0]]]]
