import json
import os
import subprocess
import sys

import pytest

MAIN = [sys.executable, "-c", "from quarterdeck.cli.app import main; main()", "compare"]
TARGET = ("comparison:comparison", "--repeats", "1")


@pytest.fixture
def compare(tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "QUARTERDECK_MODEL"}

    def run(*words, code=0):
        done = subprocess.run(
            [*MAIN, *words], cwd=tmp_path, capture_output=True, text=True,
            env=env | {"PYTHONDONTWRITEBYTECODE": "1"},
        )  # fmt: skip
        assert done.returncode == code, done.stderr
        return done

    run("--init")
    return run


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_the_starter_runs_survives_a_kill_and_goes_stale(compare, tmp_path):
    module, first_line = tmp_path / "comparison.py", "    tools = {tool.name for"
    hook = "    __import__('crash').at_call(40)\n"
    edit(module, first_line, hook + first_line)
    (tmp_path / "crash.py").write_text(
        "import os, pathlib\n"
        "def at_call(number, log=pathlib.Path('calls')):\n"
        "    with log.open('a') as file: file.write('x')\n"
        "    if log.stat().st_size == number: os.kill(os.getpid(), 9)\n"
    )
    compare(*TARGET, code=-9)
    done = compare(*TARGET, "--json", "--gate")
    report = json.loads(done.stdout)
    folder = tmp_path / report["folder"]
    rows = [json.loads(line) for line in (folder / "trials.jsonl").read_text().splitlines()]
    assert "are done, and are kept" in done.stderr
    assert len(rows) == 27 and all(row["success"] for row in rows)
    traces = "".join(path.read_text() for path in (folder / "traces").iterdir())
    events = map(json.loads, traces.splitlines())
    checks = sum(each.get("kind") in ("asked", "claimed") for each in events)  # it has no judges
    calls = sum(row["model_calls"] for row in rows) - checks
    assert (tmp_path / "calls").stat().st_size == calls + 1
    assert all((folder / name).exists() for name in ("report.html", "trials.csv", "junit.xml"))

    edit(module, 'order["paid"] <= 100', 'order["paid"] <= 1000')
    assert "hash of policy" in compare(*TARGET, "--check", str(folder), code=1).stdout
    loosened = compare(*TARGET, "--case", "large-*", "--gate", "--json", code=1)
    assert json.loads(loosened.stdout)["gate"]["passed"] is False


def test_mistakes_exit_2_and_lose_nothing(compare, tmp_path):
    edit(tmp_path / "cases.yaml", "facts: [240]", "facts: [A3]")
    assert "exists" in compare("--init", code=2).stderr
    assert "cases.yaml, line 15: case 'what-did-i-pay'" in compare(*TARGET, code=2).stderr
    assert "--data FOLDER" in compare("tau2-retail", code=2).stderr
    assert not (tmp_path / "results").exists()
