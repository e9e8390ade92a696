"""Each measure against a closed form or another implementation."""

from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

from megastyle.evaluation import metrics
from megastyle.evaluation.intervals import jackknife, percentage, ratio

seeds = st.integers(0, 10**6)


def test_ngram_counts():
    assert [metrics.count_distinct([1, 2, 1, 2, 3], order) for order in (1, 2, 3, 6)] == [
        (3, 5),
        (3, 4),
        (3, 3),
        (0, 0),
    ]
    assert metrics.count_copied([9, 1, 2, 3, 4, 5, 9], [1, 2, 3, 4, 5, 6], 4) == (2, 4)


def test_diversity_is_the_distance_between_means():
    assert metrics.diversity(torch.tensor([[0.0, 0], [6, 0]]), torch.tensor([[0.0, 4]])) == 5


@given(seeds, st.integers(1, 5), st.integers(1, 5))
def test_novelty_is_the_cheapest_of_all_matchings(seed, length, other_length):
    text, reference = (np.random.default_rng([seed, n]).normal(size=(n, 3)) for n in (length, other_length + 1))
    short, long = sorted([text, reference], key=len)
    costs = (
        np.linalg.norm(short - long[list(own)], axis=1).mean() for own in permutations(range(len(long)), len(short))
    )
    assert metrics.novelty(torch.tensor(text), torch.tensor(reference)) == pytest.approx(min(costs))


@given(seeds)
def test_frechet_distance_is_the_textbook_formula(seed):
    random = np.random.default_rng(seed)
    a, b = (random.normal(size=(rows, 5)) @ random.normal(size=(5, 5)) + random.normal(size=5) for rows in (30, 50))
    root = linalg.sqrtm(np.cov(a.T) @ np.cov(b.T)).real
    wanted = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(np.cov(a.T) + np.cov(b.T) - 2 * root)
    assert metrics.frechet_distance(a, b) == pytest.approx(wanted, rel=1e-5)


def test_frechet_distance_is_exact_on_few_rows_of_many_columns():
    rows = np.random.default_rng(0).normal(size=(4, 768))
    rows -= rows.mean(0)
    assert metrics.frechet_distance(rows, rows) == pytest.approx(0, abs=1e-9)
    assert metrics.frechet_distance(rows, 3 * rows + 0.5) == pytest.approx(768 / 4 + 4 * rows.var(0, ddof=1).sum())


def test_the_bootstrap_and_the_jackknife_give_the_interval_of_a_mean():
    values = np.random.default_rng(0).normal(5, 2, size=400)
    found, wanted = ratio([(value, 1) for value in values], 0), stats.ttest_1samp(values, 0).confidence_interval()
    assert (found["value"], found["low"], found["high"]) == pytest.approx((values.mean(), *wanted), abs=0.02)
    found = jackknife(lambda kept: values[:10][kept].mean(), 10)
    assert (found["low"], found["high"]) == pytest.approx(stats.ttest_1samp(values[:10], 0).confidence_interval())
    assert ratio([(0, 0)], 0) is None


@pytest.mark.parametrize("successes", [0, 40])
def test_a_percentage_at_its_limit_has_wilsons_interval(successes):
    found = percentage([(number < successes, 1) for number in range(40)], 0)
    wanted = stats.binomtest(successes, 40).proportion_ci(method="wilson")
    assert (found["low"], found["high"]) == pytest.approx((100 * wanted.low, 100 * wanted.high), abs=1e-4)
