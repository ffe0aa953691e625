import runpy
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "examples"

# What each script prints, and how many times.
EXPECTED = {
    "evaluator_optimizer": ("completed: accepted\nSorry that it is late: it arrives on Friday.", 1),
    "langgraph_desk": ("langgraph: passed, with 8 model calls", 1),
    "orchestrator_workers": ("Pack: Use the box that it came in.\nPost: Keep the receipt.", 1),
    "parallelization": ("tone: It is rude.\nclarity: It gives no date", 1),
    "research_team": ("answer: 692. The Guillemot carries 412 [D01]", 4),
    "researcher_writer": ("finished: The Moon", 1),
    "routing": ("completed\nSorry about that.", 1),
    "support_desk": ("ledger: ['1001 25.00']", 4),
}


def run(script, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("name", EXPECTED)
def test_an_example_runs_on_a_scripted_model_and_says_so(name, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("QUARTERDECK_MODEL", raising=False)
    run(FOLDER / f"{name}.py", monkeypatch)
    printed, (text, times) = capsys.readouterr().out, EXPECTED[name]
    assert printed.startswith("The model is scripted.") and "not done" not in printed
    assert printed.count(text) == times


@pytest.mark.parametrize("script", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_every_example_is_tested_and_takes_its_model_from_the_environment(script, monkeypatch):
    assert script.stem in EXPECTED
    monkeypatch.setenv("QUARTERDECK_MODEL", "nobody:nothing")
    with pytest.raises(ValueError, match="nobody"):
        run(script, monkeypatch)
