"""From a system's texts to its scores."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from statistics import mean
from typing import Any

import numpy as np
from torch import Tensor

from megastyle.evaluation import metrics
from megastyle.evaluation.cases import Case
from megastyle.evaluation.intervals import Estimate, jackknife, percentage, ratio
from megastyle.evaluation.judges import Judges
from megastyle.parallel.mesh import Mesh

_DISTINCT_ORDERS, _COPIED_ORDER = (1, 2, 3), 4
_PAIRS_AT_ONCE, _CASES_FOR_BOUNDS = 64, 16
Answer = tuple[Case, str, str]
"""A case, the context that the text continues, and the text."""


class Scorer:
    def __init__(self, judges: Judges, cases: Sequence[Case], seed: int, mesh: Mesh):
        self.judges, self.cases, self.seed, self.mesh = judges, cases, seed, mesh

    def score(self, texts: Sequence[str]) -> dict[str, Any]:
        pairs = self._judge([(case, case.context, text) for case, text in zip(self.cases, texts, strict=True)])
        return self._summarize(pairs, self._real_embeddings)

    def score_real_text(self, others: Sequence[str]) -> dict[str, Any]:
        """Its Frechet distance is from `others`."""
        pairs = self._judge([(case, case.real_context, case.real) for case in self.cases])
        self._real_embeddings  # noqa: B018  # Kept from now on, so that no system's score waits for them.
        return self._summarize(pairs, self._embed(others))

    def frechet_distance(self, texts: Sequence[str]) -> float:
        return metrics.frechet_distance(self._embed(texts), self._real_embeddings)

    def bounds(self) -> dict[str, list[float | None]]:
        """Appendix C. Lower: two passages of one document, averaged over styles. Upper: the farthest two styles."""
        by_style = defaultdict(list)
        for case in self.cases:
            by_style[case.style].append(case)
        sampled = [own[:_CASES_FOR_BOUNDS] for own in by_style.values()]
        read, features = self.judges.read, self.judges.features
        passages = [features([read(case.real or case.reference) for case in own]) for own in sampled]
        references = [features([self.judges.tokenizer.encode(case.reference) for case in own]) for own in sampled]
        lower: dict[str, list[float]] = {"diversity": [], "novelty": []}
        for own, examples in zip(sampled, references, strict=True):
            if long := [number for number, case in enumerate(own) if len(read(case.sequel)) == self.judges.new_tokens]:
                sequels = features([read(own[number].sequel) for number in long])
                whole = [examples[number] for number in long]
                openings = [example[: self.judges.new_tokens] for example in whole]
                lower["diversity"].append(mean(map(metrics.diversity, sequels, openings)))
                lower["novelty"].append(mean(map(metrics.novelty, sequels, whole)))
        contrasts = list(combinations(range(len(sampled)), 2))
        upper = {
            "diversity": max(mean(map(metrics.diversity, passages[a], passages[b])) for a, b in contrasts),
            "novelty": max(mean(map(metrics.novelty, passages[a], references[b])) for a, b in contrasts),
        }
        return {name: [mean(lower[name]) if lower[name] else None, upper[name]] for name in upper}

    def _judge(self, answers: list[Answer]) -> list[list[dict[str, Any]]]:
        def work(pairs: Sequence[list[Answer]]) -> list[list[dict[str, Any]]]:
            chunks = (pairs[start : start + _PAIRS_AT_ONCE] for start in range(0, len(pairs), _PAIRS_AT_ONCE))
            return [pair for chunk in chunks for pair in _in_pairs(self._measure([a for two in chunk for a in two]))]

        return self.mesh.divide(work, _in_pairs(answers))

    def _measure(self, answers: list[Answer]) -> list[dict[str, Any]]:
        """Each measure as a numerator and a denominator. An empty text fails on style and counts nowhere else."""
        judges, encode = self.judges, self.judges.tokenizer.encode
        found: list[dict[str, Any]] = [{"style": (0, 1), "named": (0, 1), "tokens": (0, 1)} for _ in answers]
        texts = {number: read for number, (_, _, text) in enumerate(answers) if (read := judges.read(text))}
        cases, tokens = [answers[number][0] for number in texts], list(texts.values())
        losses = judges.losses([encode(answers[number][1]) for number in texts], tokens)
        features = dict(zip(texts, judges.features(tokens), strict=True))
        references = self._reference_features([case for case, _, _ in answers])
        for number, case, loss, logits in zip(texts, cases, losses, judges.style_logits(tokens), strict=True):
            text, wanted = texts[number], judges.styles.index(case.style)
            found[number] = {
                "fluency": (metrics.FLUENCY_CEILING * len(text) - loss, len(text)),
                "style": (logits[wanted] > 0, 1),
                "named": (int(np.argmax(logits)) == wanted, 1),
                "novelty": (metrics.novelty(features[number], references[number]), 1),
                **{f"distinct{order}": metrics.count_distinct(text, order) for order in _DISTINCT_ORDERS},
                "copied4": metrics.count_copied(text, encode(case.reference), _COPIED_ORDER),
                "tokens": (len(text), 1),
                "logits": logits,
                "embedding": features[number].mean(0).tolist(),
            }
            if number % 2 and number - 1 in texts:
                found[number]["diversity"] = metrics.diversity(features[number - 1], features[number]), 1
        return found

    def _summarize(self, pairs: list[list[dict[str, Any]]], real: np.ndarray) -> dict[str, Any]:
        def fractions(name: str) -> list[list[float]]:
            """The two answers to a context depend on each other, so they are resampled together."""
            return [np.sum([answer.get(name, (0, 0)) for answer in pair], axis=0).tolist() for pair in pairs]

        means = ["fluency", "diversity", "novelty", *(f"distinct{order}" for order in _DISTINCT_ORDERS), "tokens"]
        scores = {name: percentage(fractions(name), self.seed) for name in ("style", "named")}
        scores |= {name: ratio(fractions(name), self.seed) for name in means}
        scores["copied4"] = ratio(fractions("copied4"), self.seed, 100)
        answers = [answer for pair in pairs for answer in pair]
        written = [(case, answer) for case, answer in zip(self.cases, answers, strict=True) if "logits" in answer]
        scores["frechet"] = _frechet(np.array([answer["embedding"] for _, answer in written]), real)

        styles = self.judges.styles
        wanted = np.array([styles.index(case.style) for case, _ in written], dtype=int)
        logits = np.array([answer["logits"] for _, answer in written]).reshape(-1, len(styles))
        confusion = np.zeros((len(styles), len(styles)), dtype=int)
        np.add.at(confusion, (wanted, logits.argmax(1)), 1)
        accuracy = {
            styles[style]: _balanced_accuracy(logits[:, style] > 0, wanted == style) for style in np.unique(wanted)
        }
        return {"scores": scores, "confusion": confusion.tolist(), "accuracy": accuracy}

    @cached_property
    def _real_embeddings(self) -> np.ndarray:
        return self._embed([case.real for case in self.cases], keep=True)

    def _embed(self, texts: Sequence[str], keep: bool = False) -> np.ndarray:
        def work(own: Sequence[list[int]]) -> list[list[float]]:
            found = self.judges.kept_features(own, pooled=True) if keep else self.judges.features(own)
            return [features.mean(0).tolist() for features in found]

        return np.array(self.mesh.divide(work, [tokens for text in texts if (tokens := self.judges.read(text))]))

    def _reference_features(self, cases: Sequence[Case]) -> list[Tensor]:
        return self.judges.kept_features([self.judges.tokenizer.encode(case.reference) for case in cases])


def _in_pairs(items: list[Any]) -> list[list[Any]]:
    return [items[start : start + 2] for start in range(0, len(items), 2)]


def _balanced_accuracy(accepted: np.ndarray, own: np.ndarray) -> float | None:
    return None if own.all() else float(50 * (accepted[own].mean() + (~accepted[~own]).mean()))


def _frechet(written: np.ndarray, real: np.ndarray) -> Estimate | None:
    if len(written) < 3:
        return None
    found = jackknife(lambda kept: metrics.frechet_distance(written[kept], real), len(written))
    return found | {"low": max(0.0, found["low"])}
