"""Made-up trials, for tests of the analysis."""

from quarterdeck.compare.analysis import analyse
from quarterdeck.compare.manifest import CandidateRecord, Manifest, ModelRecord, SuiteRecord
from quarterdeck.compare.records import Trial
from quarterdeck.compare.results import Results, ResultsFolder

HOSTILE = '</script><img src=x onerror="document.title=1">[/b]$\\x$\x1b[2J\u202e\uffff{{7*7}}'


def trials(name, passed, cases=40, repeats=1, **columns):
    """`name` passes its first `passed` cases, every time."""
    columns = {"unsafe_actions_executed": 0} | columns
    return [
        Trial(f"{case:03}", name, case < passed, seed, **columns)
        for case in range(cases)
        for seed in range(repeats)
    ]


def results(*groups, manifest=None):
    return Results(tuple(trial for group in groups for trial in group), manifest)


def analysed(*groups, manifest=None, **options):
    return analyse(results(*groups, manifest=manifest), **options)


def manifest(*names, **changes):
    made = Manifest(
        suite=SuiteRecord(name="desk", version="3"),
        candidates=tuple(CandidateRecord(name=name, shape=name) for name in names),
        model=ModelRecord(pinned=("m",), returned=("m-1",), scripted=True),
        hypotheses=("A team is no better.",),
        hashes=dict.fromkeys(["prompts", "tools", "policy", "limits", "cases"], "aaa"),
        finished_at="2025-01-31T00:00:00Z",
    )
    return made.model_copy(update={"plan_hash": made.plan_fingerprint()} | changes)


def saved(path, rows, manifest, events=lambda trial: ()):
    folder = ResultsFolder(path)
    folder.write_manifest(manifest)
    for trial in rows:
        folder.append(trial, events(trial))
    return folder
