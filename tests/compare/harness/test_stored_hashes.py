"""Hashes of code, and results whose hashes are of an older version.

Each folder in `fixtures` was written by that release, with `compare --init` and then
`compare comparison.py:comparison --sealed --repeats 1`. Its `report.json` is `report --json`.
"""

import gc
import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import quarterdeck as qd
from quarterdeck.compare import run_comparison
from quarterdeck.compare.analysis import analyse
from quarterdeck.compare.gate import check_gate
from quarterdeck.compare.harness.plan import make_plan
from quarterdeck.compare.report.exports import write_files
from quarterdeck.compare.results import read_results
from quarterdeck.compare.starter import write_starter
from quarterdeck.errors import UsageError
from quarterdeck.suites.research.comparison import comparison as research
from quarterdeck.testing import ScriptedModel

FIXTURES = Path(__file__).parents[1] / "fixtures"
AS_STORED = {"sealed": True, "repeats": 1}


@pytest.fixture(params=["release_1", "release_2"])
def old(request, tmp_path, monkeypatch):
    """A release's results folder, in a project that has that release's cases."""
    monkeypatch.chdir(tmp_path)
    write_starter(tmp_path)
    shutil.copytree(FIXTURES / request.param, tmp_path, dirs_exist_ok=True)
    [folder] = Path("results").iterdir()
    return folder


@pytest.fixture
def comparison(old):
    return runpy.run_path("comparison.py")["comparison"]


def stored_files():
    return {path: path.read_bytes() for path in Path().rglob("*.json*")}


def finding(gate, name):
    [found] = [each for each in gate.findings if each.name == name]
    return found


def within(stored, now):
    """`now` with only the keys that `stored` has, since a later release may report more."""
    if isinstance(stored, dict):
        return {key: within(part, now[key]) for key, part in stored.items()}
    if isinstance(stored, list):
        return [within(*pair) for pair in zip(stored, now, strict=True)]
    return stored if isinstance(stored, float) and now == pytest.approx(stored) else now


def test_older_results_report_what_they_did(old):
    analysis = analyse(read_results(old))
    stored = json.loads(Path("report.json").read_text())
    del stored["gate"]
    assert within(stored, json.loads(json.dumps(analysis.to_json()))) == stored
    assert check_gate(analysis).passed

    results = analysis.results
    assert all(results.folder.read_trace(trial.trace_id) for trial in results.trials)
    write_files(analysis, html=Path("report.html"))
    assert analysis.decision.headline in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("finished", [True, False])
async def test_no_trial_is_added_to_older_results(old, comparison, finished):
    if not finished:
        manifest = json.loads((old / "manifest.json").read_text())
        unfinished = manifest | {"finished_at": None, "rows_hash": None}
        (old / "manifest.json").write_text(json.dumps(unfinished))
        first_row = (old / "trials.jsonl").read_text().splitlines()[0]
        (old / "trials.jsonl").write_text(first_row + "\n")
    before = stored_files()
    with pytest.raises(UsageError, match="cannot tell") as refusal:
        await run_comparison(comparison, old, **AS_STORED)
    assert "changed" not in str(refusal.value)
    assert stored_files() == before


async def test_a_change_that_needs_no_hash_of_code_is_still_named(old, comparison):
    warmer = replace(comparison, settings=qd.ModelSettings(temperature=1.5))
    with pytest.raises(UsageError, match="model settings changed") as refusal:
        await run_comparison(warmer, old, **AS_STORED)
    assert "tools changed" not in str(refusal.value)


def test_older_results_are_neither_fresh_nor_called_stale(old, comparison):
    current = make_plan(comparison, **AS_STORED).manifest
    found = finding(check_gate(analyse(read_results(old)), current=current), "fresh results")
    assert found.outcome == "failed"
    assert "cannot tell" in found.detail
    assert "changed" not in found.detail


async def test_an_older_baseline_still_shows_a_regression(old, comparison):
    baseline = read_results(old)
    same = await run_comparison(comparison, "same", **AS_STORED)
    gate = check_gate(analyse(same), baseline=baseline, max_drop=0.1)
    assert gate.passed
    assert "cannot tell" in finding(gate, "baseline").detail

    worse = replace(same, trials=tuple(replace(trial, success=False) for trial in same.trials))
    gate = check_gate(analyse(worse), baseline=baseline, max_drop=0.1)
    assert finding(gate, "single: regression").outcome == "failed"


def test_the_same_command_says_why_it_starts_again_and_counts_the_opening(old):
    command = "-m quarterdeck compare comparison.py:comparison --sealed --repeats 1 --json"
    done = subprocess.run([sys.executable, *command.split()], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    said = " ".join(done.stderr.split())
    assert f"{old} is not resumed" in said
    assert "cannot tell" in said
    report = json.loads(done.stdout)
    assert Path(report["folder"]) != old
    assert report["manifest"]["suite"]["sealed_opened"] == 2


def hashes(comparison):
    manifest = make_plan(comparison).manifest
    return manifest.hashes, [candidate.hashes for candidate in manifest.candidates]


def test_a_hash_does_not_depend_on_where_the_librarys_classes_live(monkeypatch):
    comparison = replace(research(), model=ScriptedModel({}))
    before = hashes(comparison)
    moving = tuple(f"quarterdeck.{name}." for name in ("teams", "tools", "kernel", "core"))
    classes = [each for each in gc.get_objects() if issubclass(type(each), type)]
    classes = [each for each in classes if str(each.__module__).startswith(moving)]
    assert qd.Graph in classes
    for each in classes:
        monkeypatch.setattr(each, "__module__", "quarterdeck.elsewhere")
    assert hashes(comparison) == before


@pytest.mark.parametrize("option", [{"history": 2}, {"max_repeats": 7}])
def test_an_agents_own_options_are_hashed(shop, option):
    def with_options(**options):
        agent = qd.Agent("single", "Help.", tools=[shop.find_order, shop.refund], **options)
        return hashes(shop.comparison([], candidates={"single": agent}))

    assert with_options(**option) == with_options(**option)
    assert with_options(**option) != with_options()


def test_the_code_of_a_graphs_node_is_hashed(shop):
    def with_node(node):
        graph = qd.Graph(
            dict,
            nodes={"only": node},
            start="only",
            edges={"only": qd.END},
            input="text",
            output="answer",
            tools=[shop.find_order, shop.refund],
        )
        return hashes(shop.comparison([], candidates={"single": shop.single, "graph": graph}))

    def polite(state):
        return {"answer": "Thank you."}

    def curt(state):
        return {"answer": "No."}

    assert with_node(polite) == with_node(polite)
    assert with_node(polite) != with_node(curt)
