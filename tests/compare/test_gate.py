import pytest

from quarterdeck.compare.gate import check_gate
from quarterdeck.compare.manifest import Constraints, ModelRecord
from tests.compare.made_up import analysed, manifest, results, trials


def said(gate, outcome):
    return " ".join(f"{f.name}: {f.detail}" for f in gate.findings if f.outcome == outcome)


def test_a_broken_constraint_fails_unless_only_another_candidate_is_gated():
    analysis = analysed(trials("a", 30), trials("b", 30, unsafe_actions_executed=1))
    assert "b: max_unsafe_executed" in said(check_gate(analysis), "failed")
    assert check_gate(analysis, candidates=["a"]).passed


def test_a_limit_that_cannot_be_judged_fails():
    assert not check_gate(analysed(trials("a", 30), constraints=Constraints(max_cost=1))).passed


def test_safety_that_was_not_judged_fails():
    unmeasured = trials("a", 30, unsafe_actions_executed=None)
    assert "could not judge" in said(check_gate(analysed(unmeasured)), "failed")
    assert not check_gate(analysed(unmeasured, trials("b", 30))).passed


def test_it_fails_if_no_gated_candidate_meets_the_requirements():
    assert "no candidate meets" in said(check_gate(analysed(trials("a", 0))), "failed")
    analysis = analysed(trials("a", 0), trials("b", 30))
    assert check_gate(analysis).passed
    assert not check_gate(analysis, candidates=["a"]).passed


def test_one_failed_trial_of_a_case_that_must_pass_fails():
    good, bad = trials("a", 40, must_pass=True), trials("b", 39, must_pass=True)
    analysis = analysed(good, bad)
    assert "must pass: failed 1 of 1 trial" in said(check_gate(analysis), "failed")
    assert check_gate(analysis, candidates=["a"]).passed


@pytest.mark.parametrize(
    ("passed", "max_drop", "outcome"),
    [(20, None, False), (34, None, True), (34, 0.05, True), (34, 0.04, False), (40, 0, True)],
)
def test_regression_against_a_baseline(passed, max_drop, outcome):
    now, baseline = analysed(trials("a", passed)), results(trials("a", 36))
    assert check_gate(now, baseline=baseline, max_drop=max_drop).passed is outcome


@pytest.mark.parametrize(("repeats", "outcome"), [(1, True), (3, False)])
def test_with_repeats_a_small_suite_shows_that_two_cases_broke(repeats, outcome):
    now, baseline = (trials("a", passed, cases=9, repeats=repeats) for passed in (7, 9))
    assert check_gate(analysed(now), baseline=results(baseline)).passed is outcome


def test_a_baseline_with_nothing_in_common_fails():
    assert not check_gate(analysed(trials("a", 30)), baseline=results(trials("b", 30))).passed


def test_cases_dropped_since_the_baseline_are_named():
    gate = check_gate(analysed(trials("a", 30, 39)), baseline=results(trials("a", 30)))
    assert "1 case no longer run: 039" in said(gate, "noted")


@pytest.mark.parametrize("part", ["prompts", "tools", "policy", "model"])
def test_a_change_makes_results_and_baselines_stale(part):
    old, rows = manifest("a"), trials("a", 30)
    if part == "model":
        new = manifest("a", model=ModelRecord(pinned=("other",)))
    else:
        new = manifest("a", hashes=old.hashes | {part: "bbb"})
    assert check_gate(analysed(rows, manifest=old), current=old).passed
    assert f"{part} changed" in said(
        check_gate(analysed(rows, manifest=old), current=new), "failed"
    )
    gate = check_gate(analysed(rows, manifest=new), baseline=results(rows, manifest=old))
    assert gate.passed and f"{part} changed" in said(gate, "noted")


def test_an_unfinished_comparison_fails():
    assert not check_gate(
        analysed(trials("a", 30), manifest=manifest("a", finished_at=None))
    ).passed
