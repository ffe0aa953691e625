"""CPU time and peak memory of `quarterdeck compare` on 1,000 and 10,000 scripted trials.

Each size runs in a process of its own. The model is scripted, so this measures the harness alone.
Usage: python -m benchmarks.scale.compare [TRIALS ...]
"""

import asyncio
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from quarterdeck.compare import Suite, run_comparison
from quarterdeck.compare.starter import comparison as starter
from quarterdeck.testing import ScriptedModel

REPEATS, CANDIDATES = 5, 2


def peak_mib():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 2 ** (20 if sys.platform == "darwin" else 10)


def measure(trials):
    base = starter.comparison
    samples = [case for case in base.suite.cases if case.split == "dev"]
    cases = [
        samples[number % len(samples)].model_copy(update={"id": f"case-{number}"})
        for number in range(trials // REPEATS // CANDIDATES)
    ]
    comparison = replace(
        base,
        suite=Suite("scale", "1", cases),
        candidates={"supervisor": base.candidates["supervisor"]},
        model=ScriptedModel(base.model.script, keep_requests=False),
    )
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        results = asyncio.run(run_comparison(comparison, folder, repeats=REPEATS))
        ran, running_peak = time.process_time(), peak_mib()

        from quarterdeck.compare.analysis import analyse
        from quarterdeck.compare.report.exports import write_files

        write_files(analyse(results), html=Path(folder, "report.html"))
        passed = sum(trial.success for trial in results.trials)
        print(
            f"{len(results.trials):,} trials ({passed:,} passed): {ran - started:.1f} s of CPU, "
            f"peak {running_peak:.0f} MiB; analysis and page "
            f"{time.process_time() - ran:.1f} s more, peak {peak_mib():.0f} MiB"
        )


if __name__ == "__main__":
    sizes = sys.argv[1:] or ["1000", "10000"]
    if len(sizes) == 1:
        measure(int(sizes[0]))
    else:
        for size in sizes:
            subprocess.run([sys.executable, "-m", "benchmarks.scale.compare", size], check=True)
