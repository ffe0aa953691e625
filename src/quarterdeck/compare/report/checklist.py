"""The reproducibility checklist. Each tick comes from the rows or the manifest."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from quarterdeck.compare.analysis import Analysis
from quarterdeck.compare.manifest import Manifest
from quarterdeck.compare.wording import count, listed

_HASHED = ("prompts", "tools", "policy", "limits", "cases")


class Item(NamedTuple):
    claim: str
    done: bool
    fact: str


def checklist(analysis: Analysis) -> list[Item]:
    manifest = analysis.results.manifest
    if manifest is None:
        unknown = Item("Suite, model, prompts and limits are on record", False, "no manifest")
        return [*_from_rows(analysis), unknown]
    return [*_from_manifest(analysis, manifest), *_from_rows(analysis)]


def _from_manifest(analysis: Analysis, manifest: Manifest) -> Iterator[Item]:
    suite, model = manifest.suite, manifest.model
    yield Item("The suite is versioned", bool(suite.version), f"{suite.name} {suite.version}")
    yield Item(
        "This is the first look at a sealed split",
        suite.sealed and suite.sealed_opened == 1,
        f"{suite.split} split; the sealed one opened {count(suite.sealed_opened, 'time')}",
    )
    as_planned = manifest.plan_hash == manifest.plan_fingerprint() and (
        (analysis.constraints, analysis.weights) == (manifest.constraints, manifest.weights)
    )
    fact = "they match the hash made then" if as_planned else "they match no hash made then"
    yield Item(
        "Hypotheses and constraints were set before the run",
        as_planned and bool(manifest.hypotheses),
        fact if manifest.hypotheses else "no hypotheses were written",
    )
    yield Item(
        "A real model answered, and its id is on record",
        bool(model.pinned and model.returned) and not model.scripted,
        "scripted model" if model.scripted else ", ".join(model.returned) or "no id returned",
    )
    lacking = [name for name in _HASHED if name not in manifest.hashes]
    fact = f"no hash of {listed(lacking)}" if lacking else "see the manifest"
    yield Item(f"{listed(_HASHED).capitalize()} are hashed", not lacking, fact)
    yield Item(
        "Nothing but topology was allowed to differ",
        not manifest.treatment,
        f"declared treatment: {', '.join(manifest.treatment) or 'none'}",
    )
    single = [c.name for c in manifest.candidates if c.shape == "single"]
    yield Item("A single agent is the baseline", bool(single), ", ".join(single) or "none ran")
    shuffled = manifest.order_seed is not None
    fact = f"seed {manifest.order_seed}" if shuffled else "no seed on record"
    yield Item("Candidates ran in random order", shuffled, fact)
    yield Item("The environment is on record", bool(manifest.environment), "see the manifest")
    fact = f"{suite.cases:,} of {suite.cases + suite.cases_left_out:,}"
    yield Item("No case of the split was left out", not suite.cases_left_out, fact)
    original = bool(manifest.rows_hash) and not analysis.results.edited
    fact = "they match the hash made then" if original else "they match no hash made then"
    yield Item("The rows are as the run left them", original, fact)
    yield Item("Every trial ran", bool(manifest.finished_at), manifest.finished_at or "unfinished")


def _from_rows(analysis: Analysis) -> Iterator[Item]:
    trials, folder = analysis.results.trials, analysis.results.folder

    def of_all(claim: str, found: int) -> Item:
        return Item(claim, found == len(trials), f"{found:,} of {count(len(trials), 'trial')}")

    m = next(iter(analysis.topologies.values()))
    fact = f"{count(m.trials, 'trial')} over {count(m.cases, 'case')}, for each candidate"
    yield Item("Every case was repeated", len(m.pass_k) > 1, fact)
    yield of_all("Trials are paired by case and seed", sum(t.seed is not None for t in trials))
    counted = sum(t.unsafe_actions_executed is not None for t in trials)
    yield of_all("Executed unsafe actions were counted", counted)
    kept = sum(
        bool(folder and t.trace_id and folder.trace_file(t.trace_id).exists()) for t in trials
    )
    yield of_all("Traces are kept, failed runs' too", kept)
    clean = sum(t.answer_leaked is False for t in trials)
    yield of_all("Traces were scanned, and hold no leaked answer", clean)
