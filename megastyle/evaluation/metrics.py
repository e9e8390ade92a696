"""The paper's measures (appendices A and C), on token ids and on GPT-2's features."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

FLUENCY_CEILING = 10.83
"""The loss of guessing among GPT-2's 50,257 tokens."""


def ngrams(tokens: Sequence[int], order: int) -> list[tuple[int, ...]]:
    return [tuple(tokens[start : start + order]) for start in range(len(tokens) - order + 1)]


def count_distinct(tokens: Sequence[int], order: int) -> tuple[int, int]:
    """How many different n-grams there are, and how many in all."""
    grams = ngrams(tokens, order)
    return len(set(grams)), len(grams)


def count_copied(tokens: Sequence[int], reference: Sequence[int], order: int) -> tuple[int, int]:
    """How many n-grams are also in the reference, and how many there are in all."""
    grams, known = ngrams(tokens, order), set(ngrams(reference, order))
    return sum(gram in known for gram in grams), len(grams)


def diversity(first: Tensor, second: Tensor) -> float:
    """The distance between two texts' mean features."""
    return float(torch.dist(first.mean(0), second.mean(0)))


def novelty(text: Tensor, reference: Tensor) -> float:
    """The mean distance of tokens' features under the cheapest matching, in which the shorter text is used up."""
    distances = torch.cdist(text.double(), reference.double()).numpy()
    return float(distances[linear_sum_assignment(distances)].mean())


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """The squared Frechet distance between Gaussians fitted to two sets of rows.

    With fewer rows than columns the covariances are singular, and their product has no stable square root. But the
    root's trace is the nuclear norm of A B', for any A and B whose Gram matrices are the covariances.
    """
    a, b = (np.linalg.qr(rows - rows.mean(0), "r") / max(len(rows) - 1, 1) ** 0.5 for rows in (first, second))
    shift = np.square(first.mean(0) - second.mean(0)).sum()
    return max(0.0, float(shift + np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")))
