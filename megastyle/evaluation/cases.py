"""What every system is asked: held-out contexts, each with two references of another style."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from megastyle.config.evaluation import Evaluation
from megastyle.data.corpus import Corpus, Documents
from megastyle.errors import UsageError

_PARAGRAPHS_READ = 4


@dataclass(frozen=True)
class Case:
    """Cases 2n and 2n + 1 have the same context and style, and references from different documents."""

    id: int
    style: str
    context: str
    reference: str
    real_context: str
    real: str
    """People's text in the wanted style, from another document than the reference, after its own `real_context`."""
    sequel: str
    """What follows the reference in its document."""


def draw_cases(corpus: Corpus, settings: Evaluation) -> list[Case]:
    held_out = corpus.documents("validation")
    if settings.split == "test":
        held_out |= corpus.documents("test")
    if len(held_out) < 2:
        raise UsageError(
            f"{corpus.folder} is too small to evaluate on: fewer than two styles have held-out texts. "
            "Give each style at least 8 paragraphs, and three groups if you use --group-field. A lower --max-tokens "
            "in prepare makes more paragraphs."
        )
    random = np.random.default_rng(settings.seed)
    paragraphs = max(int(documents.ends[-1]) for documents in held_out.values())
    pairs = max(1, min(settings.requests // (2 * len(held_out)), 4 * paragraphs))
    texts = {
        corpus.styles[style]: _draw_texts(corpus, documents, 8 * pairs, settings, random)
        for style, documents in sorted(held_out.items())
    }

    cases: list[Case] = []
    for name, own in texts.items():
        others = [other for other in texts if other != name]
        for number in range(2 * pairs):
            if number % 2 == 0:
                source = texts[others[random.integers(len(others))]]
                context = _opening(source[random.integers(len(source))], settings)[0]
            # Later rounds through a style's documents start further in.
            words = _nth(own, number, settings)
            real = _from_round(own[(number + 1) % len(own)], number // len(own), settings.reference_words)
            reference, sequel = words[: settings.reference_words], words[settings.reference_words :]
            example, after = "".join(reference).lstrip(), "".join(sequel[: 2 * settings.new_tokens])
            cases.append(Case(len(cases), name, context, example, *_opening(real, settings), after))
    return cases


def draw_other_real_texts(corpus: Corpus, settings: Evaluation, cases: Sequence[Case]) -> list[str]:
    """Like each case's `real`, but from training documents, so that the two sets share no passage."""
    random, training, passages = np.random.default_rng(settings.seed), corpus.documents("train"), []
    for style, count in Counter(case.style for case in cases).items():
        own = _draw_texts(corpus, training[corpus.styles.index(style)], 4 * count, settings, random)
        passages += [_opening(_nth(own, number, settings), settings)[1] for number in range(count)]
    return passages


def _draw_texts(
    corpus: Corpus, documents: Documents, most: int, settings: Evaluation, random: np.random.Generator
) -> list[list[str]]:
    """Distances between mean features grow as texts get shorter, so short ones serve only where long ones lack."""
    chosen = random.choice(len(documents.ends), min(len(documents.ends), most), replace=False)
    texts = [_words(corpus.text(documents, int(document), _PARAGRAPHS_READ)) for document in chosen]
    long = [text for text in texts if len(text) >= settings.context_words + settings.new_tokens]
    return long if len(long) >= 2 else texts


def _words(text: str) -> list[str]:
    """Each with the white space before it. Scripts without spaces count a dozen characters as a word."""
    return re.findall(r"\s*(?:\S{1,24}(?!\S)|\S{1,12})", text) or ["."]


def _nth(texts: list[list[str]], number: int, settings: Evaluation) -> list[str]:
    return _from_round(texts[number % len(texts)], number // len(texts), settings.reference_words)


def _from_round(words: list[str], round_: int, length: int) -> list[str]:
    return words[round_ % max(1, len(words) // length) * length :]


def _opening(words: list[str], settings: Evaluation) -> tuple[str, str]:
    """A context, and enough of what follows it."""
    cut = max(1, min(settings.context_words, len(words) // 2))
    return "".join(words[:cut]).lstrip(), "".join(words[cut:][: 2 * settings.new_tokens])
