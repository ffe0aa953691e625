import numpy as np
import pytest
from scipy import stats

from benchmarks.checks import intervals as simulation
from quarterdeck.compare.statistics import (
    cases_to_settle,
    chance_of_fall,
    difference,
    holm,
    pass_power,
    rate,
    rate_difference,
)


@pytest.mark.parametrize("cases", [20, 100])
def test_exact_coverage_with_one_trial_a_case(cases):
    found = [rate([1] * k + [0] * (cases - k)) for k in range(cases + 1)]
    low, high = np.array([(interval.low, interval.high) for interval in found]).T
    truth = np.arange(0.01, 0.9901, 0.001)[:, None]
    chance = stats.binom.pmf(np.arange(cases + 1), cases, truth)
    assert (chance * ((low <= truth) & (truth <= high))).sum(axis=1).min() >= 0.93


@pytest.mark.parametrize("cases", [20, 100])
@pytest.mark.parametrize("kind", simulation.KINDS)
def test_simulated_coverage_with_repeats(cases, kind):
    rng = np.random.default_rng(0)
    for success in (0.7, 0.95):
        setting = rng, 1500, cases, 3, kind, success
        assert simulation.rate_coverage(*setting)[0] >= 0.93
        assert simulation.difference_coverage(*setting, 0.05)[0] >= 0.93


@pytest.mark.parametrize(("cases", "candidates"), [(20, 2), (100, 2), (20, 5)])
def test_equal_candidates_seldom_yield_a_winner(cases, candidates):
    setting = np.random.default_rng(0), 2000, cases, 3, "varied", 0.5
    assert simulation.false_winners(*setting, candidates, shared=False) <= 0.06


def test_a_real_lead_is_found():
    assert simulation.power(np.random.default_rng(0), 300, 100, 3, 0.2, 4) > 0.95


@pytest.mark.parametrize("passes", [0, 5, 10, 16, 19, 20])
def test_an_interval_is_about_as_narrow_as_wilsons(passes):
    ours = rate([1] * passes + [0] * (20 - passes))
    wilson = stats.binomtest(passes, 20).proportion_ci(method="wilson")
    assert ours.low <= ours.mean <= ours.high
    assert ours.high - ours.low < 1.15 * (wilson.high - wilson.low)


def test_with_no_swing_a_difference_is_students():
    gaps = [0.3, -0.1, 0.8, 0.4, 0.2]
    found, expected = difference(gaps, swing=0), stats.ttest_1samp(gaps, 0)
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval())
    assert found.p == pytest.approx(expected.pvalue)


def test_agreement_on_every_case_is_not_certainty():
    found = rate_difference([0] * 20)
    assert found.low < -0.1 and found.high > 0.1 and found.p == 1


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_the_cases_asked_for_settle_a_difference_four_times_in_five():
    gaps = [1] * 5 + [-1] * 2 + [0] * 13
    total = len(gaps) + cases_to_settle(gaps, comparisons=1)
    samples = np.random.default_rng(0).choice(gaps, (1000, total)).tolist()
    assert 0.75 < np.mean([rate_difference(sample).p < 0.05 for sample in samples]) < 0.85
    assert cases_to_settle(gaps, comparisons=6) > cases_to_settle(gaps, comparisons=1)
    assert cases_to_settle([1, -1, 0], comparisons=1) is None


def test_pass_power():
    assert pass_power([(3, 4), (4, 4), (1, 4)], 2) == pytest.approx((0.5 + 1 + 0) / 3)


def test_a_fall_is_fishers_test_on_one_case_and_mcnemars_without_repeats():
    one_case = [([True] * 2 + [False] * 5, [True] * 8 + [False])]
    assert chance_of_fall(one_case) == pytest.approx(
        stats.fisher_exact([[2, 5], [8, 1]], "less")[1]
    )
    flips = [([False], [True])] * 7 + [([True], [False])] * 2 + [([True], [True])] * 30
    assert chance_of_fall(flips) == pytest.approx(stats.binom.cdf(2, 9, 0.5))


def test_an_unchanged_candidate_seldom_seems_to_fall():
    rng = np.random.default_rng(0)
    runs = rng.random((1000, 20, 2, 3)) < rng.beta(3, 1, (1000, 20, 1, 1))
    assert 0.01 < np.mean([chance_of_fall(run) < 0.05 for run in runs.tolist()]) <= 0.05
