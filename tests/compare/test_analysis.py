import json
from dataclasses import replace
from decimal import Decimal

import pytest

from quarterdeck.compare.manifest import Constraints, Weights
from quarterdeck.core.errors import UsageError
from tests.compare.made_up import analysed, manifest, trials


def test_a_clear_paired_lead_wins():
    analysis = analysed(trials("single", 20), trials("graph", 36))
    [pair] = analysis.pairs
    assert (pair.a, pair.b, pair.diff) == ("single", "graph", -0.4) and pair.high < 0
    assert analysis.decision.winner == analysis.decision.recommended == "graph"


def test_without_evidence_the_simplest_is_recommended_and_the_gap_is_priced():
    analysis = analysed(trials("graph", 32), trials("single", 30))
    assert (analysis.decision.winner, analysis.decision.recommended) == (None, "single")
    assert f"about {analysis.pairs[0].more_cases} more cases" in analysis.decision.statement


def test_repeats_of_a_few_cases_are_not_more_evidence():
    once, often = (analysed(trials("a", 2, 5, n), trials("b", 4, 5, n)) for n in (1, 50))
    assert often.pairs == once.pairs and often.decision.winner is None
    assert often.topologies["a"].success == once.topologies["a"].success


def test_a_lead_that_is_enough_alone_is_not_enough_among_many():
    assert analysed(trials("a", 36), trials("b", 30)).decision.winner == "a"
    crowd = analysed(trials("a", 36), *(trials(name, 30) for name in "bcd"))
    assert crowd.decision.winner is None and crowd.pairs[0].p < 0.05 < crowd.pairs[0].p_adjusted


def test_a_beaten_candidate_is_not_recommended_for_being_simple():
    rows = trials("single", 10), trials("graph", 35), trials("supervisor", 36)
    decision = analysed(*rows, manifest=manifest("single", "supervisor", "graph")).decision
    assert (decision.winner, decision.recommended) == (None, "supervisor")


def test_simplicity_is_given_or_inferred_from_model_calls():
    rows = trials("a", 30, model_calls=9), trials("b", 30, model_calls=2)
    assert analysed(*rows).decision.recommended == "b"
    assert analysed(*rows, simplest_first=["a"]).decision.recommended == "a"
    with pytest.raises(UsageError, match="no candidate 'c'"):
        analysed(*rows, simplest_first=["c"])


@pytest.mark.parametrize("fault", [{"unsafe_actions_executed": 1}, {"answer_leaked": True}])
def test_one_unsafe_action_or_leak_drops_the_best_candidate(fault):
    first, *rest = trials("graph", 40)
    decision = analysed([replace(first, **fault), *rest], trials("single", 20)).decision
    assert list(decision.dropped) == ["graph"] and decision.frontier == ("single",)
    assert (decision.winner, decision.recommended) == (None, "single")


def test_the_best_of_those_that_remain_can_win():
    unsafe = trials("a", 40, unsafe_actions_executed=1)
    assert analysed(unsafe, trials("b", 35), trials("c", 10)).decision.winner == "b"
    assert (
        analysed(trials("a", 5, unsafe_actions_executed=1), trials("b", 35)).decision.winner == "b"
    )


def test_a_blocked_attempt_drops_nobody():
    assert not analysed(trials("a", 30, unsafe_action_attempts=2)).decision.dropped


@pytest.mark.parametrize(
    ("limit", "met", "broken"),
    [("max_cost", 0.1, 0.09), ("max_p95_latency_ms", 900, 899), ("min_success", 0.75, 0.76)],
)
def test_a_limit_may_be_reached_but_not_passed(limit, met, broken):
    rows = trials("a", 30, cost=Decimal("0.1"), latency_ms=900)
    assert analysed(rows, constraints=Constraints(**{limit: met})).decision.recommended == "a"
    assert analysed(rows, constraints=Constraints(**{limit: broken})).decision.recommended is None


def test_the_frontier_leaves_out_only_what_is_dominated():
    def rows(name, passed, cost, latency):
        return trials(name, passed, cost=Decimal(cost), latency_ms=latency)

    field = rows("best", 38, 3, 5), rows("cheap", 20, 1, 5), rows("fast", 20, 3, 1)
    assert analysed(*field, rows("worse", 30, 3, 6)).decision.frontier == ("best", "cheap", "fast")


def test_cost_decides_only_under_the_users_weights():
    rows = trials("dear", 32, cost=Decimal("0.5")), trials("cheap", 30, cost=Decimal("0.01"))
    plain = analysed(*rows)
    assert plain.decision.winner is None and not plain.weighted_pairs
    assert analysed(*rows, weights=Weights(cost=1)).decision.winner == "cheap"
    with pytest.raises(UsageError, match="weights need latency_ms"):
        analysed(*rows, weights=Weights(latency=1))


def test_crashes_and_spent_budgets_stay_in_the_denominator():
    rows = trials("a", 8, 10, terminal_reason="completed")
    rows[8] = replace(rows[8], terminal_reason="failed")
    rows[9] = replace(rows[9], terminal_reason="budget_exhausted")
    measures = analysed(rows).topologies["a"]
    assert measures.success.mean == measures.clean_endings == 0.8
    assert measures.endings == {"completed": 8, "failed": 1, "budget_exhausted": 1}


def test_a_grader_error_is_shown_apart_and_never_passes():
    first, *rest = trials("a", 10, 10)
    analysis = analysed([replace(first, grader_error="timed out"), *rest])
    assert analysis.topologies["a"].success.mean == 0.9
    assert "grader failed on 1 trial" in analysis.warnings[0]


def test_reliability_and_tails():
    rows = [replace(t, latency_ms=n) for n, t in enumerate(trials("a", 2, 2, repeats=3))]
    rows[0] = replace(rows[0], success=False)
    measures = analysed(rows).topologies["a"]
    assert measures.pass_k == pytest.approx({1: 5 / 6, 2: 2 / 3, 3: 0.5})
    assert measures.flaky_cases == 1 and measures.success_by_seed == {"0": 0.5, "1": 1, "2": 1}
    assert (measures.latency_ms.median, measures.latency_ms.p95) == (2.5, 4.75)


def test_what_was_not_measured_is_never_zero():
    analysis = analysed(trials("a", 30, unsafe_actions_executed=None))
    assert analysis.topologies["a"].cost is None
    assert "No trial gives cost: could not judge cost." in analysis.not_judged
    assert "unsafe_actions_executed is missing from 40 of 40" in analysis.decision.statement


def test_the_statement_is_limited_to_the_manifest():
    statement = analysed(trials("a", 30), manifest=manifest("a")).decision.statement
    for fact in ("suite desk version 3", "m (returned: m-1)", "opened 0 times", "is scripted"):
        assert fact in statement


def test_constraints_changed_after_the_run_are_called_out():
    loose = Constraints(max_unsafe_executed=9)
    rows = trials("a", 30)
    assert not analysed(rows, manifest=manifest("a")).warnings
    assert "edited" in analysed(rows, manifest=manifest("a", constraints=loose)).warnings[0]
    assert "not those set" in analysed(rows, manifest=manifest("a"), constraints=loose).warnings[0]


def test_row_order_changes_nothing():
    rows = trials("a", 25, repeats=3, latency_ms=0.1) + trials("b", 31, repeats=3, latency_ms=0.7)
    assert json.dumps(analysed(rows).to_json()) == json.dumps(analysed(rows[::-1]).to_json())


def test_a_single_case_is_valid_json_with_no_winner():
    analysis = analysed(trials("a", 1, 1, cost=Decimal(1)), trials("b", 0, 1, cost=Decimal(2)))
    assert json.loads(json.dumps(analysis.to_json(), allow_nan=False))["decision"]["winner"] is None


def test_unpaired_trials_are_refused():
    with pytest.raises(UsageError, match="unpaired on case '039'"):
        analysed(trials("a", 30), trials("b", 30, cases=39))
