"""Estimates with 95% confidence intervals."""

from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np
from scipy.stats import t as student

_RESAMPLES, _JACKKNIFE_GROUPS, _Z = 2000, 10, 1.959964


class Estimate(TypedDict):
    value: float
    low: float
    high: float


Fraction = Sequence[float]
"""A numerator and a denominator."""


def ratio(fractions: Sequence[Fraction], seed: int, scale: float = 1.0) -> Estimate | None:
    """The sum of numerators over the sum of denominators, by the bootstrap. The fractions must be independent."""
    parts = np.array([fraction for fraction in fractions if fraction[1]], dtype=float)
    if not len(parts):
        return None
    random = np.random.default_rng(seed)
    sums = np.array([parts[random.integers(len(parts), size=len(parts))].sum(0) for _ in range(_RESAMPLES)])
    low, high = np.percentile(scale * sums[:, 0] / sums[:, 1], [2.5, 97.5]).tolist()
    return Estimate(value=float(scale * parts[:, 0].sum() / parts[:, 1].sum()), low=low, high=high)


def mean(values: Sequence[float]) -> Estimate:
    """By Student's t. One value has no interval."""
    value, count = float(np.mean(values)), len(values)
    half = float(student.ppf(0.975, count - 1) * np.std(values, ddof=1) / count**0.5) if count > 1 else 0.0
    return Estimate(value=value, low=value - half, high=value + half)


def percentage(fractions: Sequence[Fraction], seed: int) -> Estimate | None:
    """Of successes. The bootstrap has no width at 0 or 100, so the interval is never narrower than Wilson's."""
    if (found := ratio(fractions, seed, 100)) is None:
        return None
    share, trials = found["value"] / 100, sum(fraction[1] for fraction in fractions)
    half = _Z * (share * (1 - share) / trials + _Z**2 / (4 * trials**2)) ** 0.5
    low, high = (100 * (share + _Z**2 / (2 * trials) + side * half) / (1 + _Z**2 / trials) for side in (-1, 1))
    return Estimate(value=found["value"], low=max(0, min(low, found["low"])), high=min(100, max(high, found["high"])))


def jackknife(statistic: Callable[[np.ndarray], float], count: int) -> Estimate:
    """For a statistic that repeated rows would bias. It takes a mask of the rows to use."""
    groups = min(_JACKKNIFE_GROUPS, count)
    value, membership = statistic(np.ones(count, dtype=bool)), np.arange(count) % groups
    without = [statistic(membership != group) for group in range(groups)]
    half = float(student.ppf(0.975, groups - 1) * ((groups - 1) * np.var(without)) ** 0.5)
    return Estimate(value=value, low=value - half, high=value + half)
