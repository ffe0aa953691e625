import json
import subprocess
import sys

import pytest

from quarterdeck.cli import main
from quarterdeck.files.writing import write_csv
from tests.compare.made_up import manifest, saved, trials


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    """Run the command beside rows.csv, in which graph is better and risky is unsafe."""
    monkeypatch.chdir(tmp_path)
    rows = (
        trials("single", 20) + trials("graph", 36) + trials("risky", 40, unsafe_actions_executed=1)
    )
    columns = ["case_id", "topology", "success", "unsafe_actions_executed"]
    write_csv("rows.csv", columns, [trial.to_json() for trial in rows])

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["quarterdeck", "report", *words])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


def test_json_has_the_promised_shape_and_no_gate_exits_zero(report):
    code, out, _ = report("rows.csv", "--json")
    data = json.loads(out)
    success = data["topologies"]["graph"]["success"]
    assert code == 0 and success["low"] < success["mean"] == 0.9 < success["high"]
    pair = next(p for p in data["pairs"] if (p["a"], p["b"]) == ("single", "graph"))
    assert pair["low"] < pair["diff"] == -0.4 < pair["high"]
    assert data["decision"]["winner"] == "graph" and "risky is dropped" in out


def test_the_summary_says_what_it_could_not_judge(report):
    code, out, _ = report("rows.csv")
    assert (
        code == 0 and "graph wins." in out and "No trial gives cost: could not judge cost." in out
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--gate", 1),
        ("--gate --max-unsafe 40", 0),
        ("--candidate graph", 0),
        ("--candidate graph --min-success 0.95", 1),
        ("--candidate graph --baseline rows.csv", 0),
        ("--candidate single --baseline before", 1),
    ],
)
def test_the_gate_sets_the_exit_code_and_still_writes_its_files(
    report, tmp_path, options, expected
):
    saved(tmp_path / "before", trials("single", 40), manifest("single"))
    code, out, _ = report("rows.csv", "--json", "--junit", "out/junit.xml", *options.split())
    assert code == expected and json.loads(out)["gate"]["passed"] is (expected == 0)
    assert "quarterdeck gate" in (tmp_path / "out" / "junit.xml").read_text()


def test_stale_results_fail(report, tmp_path):
    saved(tmp_path / "old", trials("a", 30), manifest("a"))
    saved(tmp_path / "now", [], manifest("a", hashes={"policy": "bbb"}))
    code, out, _ = report("old", "--current", "now")
    assert code == 1 and "stale: the hash of policy changed" in out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gone.csv", "no such file"),
        ("rows.csv --csv rows.csv", "is an input"),
        ("rows.csv --min-success 90", "less than or equal to 1"),
        ("rows.csv --weights speed=1", "Write them like"),
        ("rows.csv --candidate nobody", "no candidate 'nobody'"),
        ("rows.csv --baseline rows.csv --max-drop 5", "5 points as 0.05"),
        ("rows.csv --max-drop 0.1", "needs a baseline"),
    ],
)
def test_misuse_exits_two_and_names_the_cause(report, words, message):
    code, out, error = report(*words.split())
    assert (code, out) == (2, "") and message in error


def test_without_the_extra_it_gives_the_install_command():
    code = "import sys; sys.modules['numpy'] = None; from quarterdeck.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "report", "x"], capture_output=True, text=True
    )
    assert done.returncode == 2 and '".[compare]"' in done.stderr
