"""Measure the intervals' coverage, the rate of false winners, and power, on simulated trials.

    python -m benchmarks.checks.intervals [--runs 5000]

Every figure comes from the functions that `quarterdeck report` calls. The exit code is 1 if any
setting covers the truth under 93% of the time, or finds a false winner over 6% of the time.
"""

import argparse
import sys
from collections import defaultdict
from itertools import combinations, product

import numpy as np

from quarterdeck.compare.decision import winner_of
from quarterdeck.compare.measures import better_of
from quarterdeck.compare.statistics import rate, rate_difference

CASES = (20, 100)
REPEATS = (1, 3, 10)
RATES = (0.5, 0.7, 0.8, 0.9, 0.95)
KINDS = ("alike", "varied", "a few impossible", "all or nothing")
LEAST_COVERAGE, MOST_FALSE_WINNERS = 0.93, 0.06


def chances(rng, kind, success, shape):
    """Each case's chance of success, drawn so that the true mean is `success`."""
    if kind == "alike":
        return np.full(shape, success)
    if kind == "varied":
        return rng.beta(2 * success, 2 * (1 - success), shape)
    impossible = (1 - success) * (0.7 if kind == "a few impossible" else 1)
    return np.where(rng.random(shape) < impossible, 0, min(1, success / (1 - impossible)))


def observe(rng, chance, repeats):
    return rng.binomial(repeats, chance) / repeats


def summary(intervals, truth):
    """Coverage and mean width."""
    low, high = np.array([(found.low, found.high) for found in intervals]).T
    return np.mean((low <= truth) & (truth <= high)), np.mean(high - low)


def rate_coverage(rng, runs, cases, repeats, kind, success):
    seen = observe(rng, chances(rng, kind, success, (runs, cases)), repeats)
    return summary(map(rate, seen.tolist()), success)


def difference_coverage(rng, runs, cases, repeats, kind, success, lost):
    """The second candidate always fails a share, `lost`, of the cases, and is otherwise alike."""
    chance = chances(rng, kind, success, (runs, cases))
    weaker = chance * (rng.random(chance.shape) >= lost)
    gaps = observe(rng, chance, repeats) - observe(rng, weaker, repeats)
    return summary(map(rate_difference, gaps.tolist()), success * lost)


def winners(rng, chance_by_candidate, repeats):
    """The winner of each run, or None."""
    seen = {str(n): observe(rng, chance, repeats) for n, chance in enumerate(chance_by_candidate)}
    names = list(combinations(seen, 2))
    found = [map(rate_difference, (seen[a] - seen[b]).tolist()) for a, b in names]
    for run in zip(*found, strict=True):
        better = [name for name, _ in better_of(names, run)]
        yield winner_of(list(seen), dict(zip(names, better, strict=True)))


def false_winners(rng, runs, cases, repeats, kind, success, candidates, shared):
    """Equal candidates: the same cases are hard for all if `shared`, or else each has its own."""
    drawn = [chances(rng, kind, success, (runs, cases)) for _ in range(candidates)]
    found = winners(rng, [drawn[0]] * candidates if shared else drawn, repeats)
    return np.mean([winner is not None for winner in found])


def power(rng, runs, cases, repeats, gap, candidates):
    """How often a candidate with success 0.85 wins against others that are `gap` below it."""
    chance = chances(rng, "varied", 0.85, (runs, cases))
    field = [chance] + [chance * (1 - gap / 0.85)] * (candidates - 1)
    return np.mean([winner == "0" for winner in winners(rng, field, repeats)])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=5000, help="simulated comparisons a setting")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, runs, met = np.random.default_rng(options.seed), options.runs, True

    print(f"Simulated trials, {runs:,} runs a setting, seed {options.seed}.\n")
    print("| Cases | Repeats | Rate: lowest, mean coverage | Mean width ", end="")
    print("| Difference: lowest, mean coverage | Mean width | False winners: highest, mean |")
    print("| --- " * 7 + "|")
    for cases, repeats in product(CASES, REPEATS):
        found = defaultdict(list)
        for kind, success in product(KINDS, RATES):
            setting = rng, runs, cases, repeats, kind, success
            found["rate"].append(rate_coverage(*setting))
            found["gap"] += [difference_coverage(*setting, lost) for lost in (0, 0.05, 0.2)]
            if success in (0.5, 0.8, 0.95):
                fields = [(2, False), (2, True), (3, True), (4, True), (5, True)]
                found["false"] += [false_winners(*setting, *field) for field in fields]
        cells = [cases, repeats]
        for coverage, width in (np.array(found[name]).T for name in ("rate", "gap")):
            cells += [f"{coverage.min():.1%}, {coverage.mean():.1%}", f"{width.mean():.2f}"]
            met &= coverage.min() >= LEAST_COVERAGE
        cells.append(f"{max(found['false']):.1%}, {np.mean(found['false']):.1%}")
        met &= max(found["false"]) <= MOST_FALSE_WINNERS
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    gaps = (0.1, 0.2, 0.3)
    print("\nPower: how often the best candidate wins, of 2 and of 4.\n")
    print("| Cases | Repeats |", " | ".join(f"{gap * 100:.0f} points ahead" for gap in gaps), "|")
    print("| --- " * 5 + "|")
    for cases, repeats in product(CASES, REPEATS):
        cells = [
            ", ".join(f"{power(rng, runs, cases, repeats, gap, n):.0%}" for n in (2, 4))
            for gap in gaps
        ]
        print(f"| {cases} | {repeats} |", " | ".join(cells), "|", flush=True)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
