"""Sentence BLEU against all references at once, with uniform weights and NLTK's smoothing method 1.

All references matter only through each n-gram's highest count, and for Self-BLEU through its two highest.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

ORDERS = range(1, 6)
_IN_PLACE_OF_NO_MATCH = 0.1
Scores = dict[int, list[float]]
"""For each order, each sentence's score."""
_Gram = tuple[str, ...]


def bleu(samples: Sequence[str], references: Sequence[str]) -> Scores:
    return _scores([each.split() for each in samples], [each.split() for each in references], among_them=False)


def self_bleu(samples: Sequence[str]) -> Scores:
    """Each sample against all the others."""
    sentences = [each.split() for each in samples]
    return _scores(sentences, sentences, among_them=True)


def _scores(samples: list[list[str]], references: list[list[str]], among_them: bool) -> Scores:
    brevity = _brevity_penalty(Counter(map(len, references)), among_them)
    logarithms, scores = [0.0] * len(samples), {}
    for order in ORDERS:
        counted = [_grams(reference, order) for reference in references]
        highest, second = _two_highest(counted)
        for number, sample in enumerate(samples):
            grams = counted[number] if among_them else _grams(sample, order)
            # If a sample's own count is the highest, the others have the second. If not, that clips it no more.
            most = second if among_them else highest
            matches = sum(min(count, most.get(gram, 0)) for gram, count in grams.items())
            precision = (matches or _IN_PLACE_OF_NO_MATCH) / max(1, len(sample) - order + 1)
            logarithms[number] += math.log(precision) if matches or order > 1 else -math.inf
        scores[order] = [
            brevity(len(own)) * math.exp(total / order) for own, total in zip(samples, logarithms, strict=True)
        ]
    return scores


def _grams(words: list[str], order: int) -> Counter[_Gram]:
    return Counter(zip(*(words[skip:] for skip in range(order)), strict=False))


def _two_highest(counted: list[Counter[_Gram]]) -> tuple[dict[_Gram, int], dict[_Gram, int]]:
    highest: dict[_Gram, int] = {}
    second: dict[_Gram, int] = {}
    for grams in counted:
        for gram, count in grams.items():
            if (best := highest.get(gram, 0)) < count:
                highest[gram], count = count, best
            if count > second.get(gram, 0):
                second[gram] = count
    return highest, second


def _brevity_penalty(lengths: Counter[int], among_them: bool) -> Callable[[int], float]:
    @cache
    def penalty(own: int) -> float:
        others = (length for length, count in lengths.items() if count > (among_them and length == own))
        closest = min(others, key=lambda length: (abs(length - own), length))
        return math.exp(min(0, 1 - closest / own)) if own else 0.0

    return penalty
