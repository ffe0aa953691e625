"""A small share of the soak against a provider with bad habits, and proof that it can fail."""

import json
import subprocess
import sys
from pathlib import Path


def soak(*flags):
    command = [sys.executable, "-m", "benchmarks.soaks.provider", "--stores", "sqlite", *flags]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["sqlite"]


def test_the_ledger_ends_equal_to_the_providers_books():
    report = soak("--refunds", "40", "--kills", "1")
    assert (report["faults"], report["kills"]) == ([], 1)
    assert report["writes"].keys() == {"ok", "not_done"}


def test_without_asking_the_provider_it_does_not():
    report = soak("--refunds", "60", "--kills", "0", "--never-ask", "--patience", "1")
    assert any("which the books do not say" in fault for fault in report["faults"])
