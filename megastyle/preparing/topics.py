"""Gives news without a section in its URL the topic of the news that has one, by naive Bayes over its tokens."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from megastyle.data.tokenizer import Tokenizer
from megastyle.errors import UsageError
from megastyle.preparing.documents import UNSORTED, Document

_DOCUMENTS_READ, _EXAMPLES_OF_A_TOPIC, _CHARACTERS = 500_000, 2000, 4000
_PSEUDO_COUNT = 0.1
_FILE = "topics.npz"


@dataclass(frozen=True)
class Topics:
    names: list[str]
    scores: np.ndarray
    """(vocabulary, topics): each token's log-probability in each topic."""

    @classmethod
    def fit(cls, documents: Iterable[Document], tokenizer: Tokenizer) -> "Topics":
        examples: dict[str, list[str]] = defaultdict(list)
        for document in islice(documents, _DOCUMENTS_READ):
            if document.style != UNSORTED and len(examples[document.style]) < _EXAMPLES_OF_A_TOPIC:
                examples[document.style].append(document.text[:_CHARACTERS])
        if not examples:
            raise UsageError(
                "No text fits a rule, so the classifier has nothing to learn from. Add a source with some."
            )
        names = sorted(examples)
        counts = np.zeros((tokenizer.size, len(names)))
        for number, name in enumerate(names):
            for encoding in tokenizer.backend.encode_batch_fast(examples[name], add_special_tokens=False):
                counts[list(set(encoding.ids)), number] += 1
        # Smoothing in proportion to a topic's size, so that tokens which no example has favour none.
        shares = counts / counts.sum(0).clip(min=1) + _PSEUDO_COUNT * len(names) / max(1, counts.sum())
        return cls(names, np.log(shares).astype(np.float32))

    @classmethod
    def load(cls, folder: Path) -> "Topics":
        with np.load(folder / _FILE, allow_pickle=False) as stored:
            return cls(stored["names"].tolist(), stored["scores"])

    def save(self, folder: Path) -> None:
        np.savez(folder / _FILE, names=self.names, scores=self.scores)

    def of(self, tokens: Sequence[int]) -> str:
        return self.names[self.scores[np.unique(tokens)].sum(0).argmax()]
