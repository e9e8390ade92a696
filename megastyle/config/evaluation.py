"""The settings of `evaluate`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from megastyle.config.decoding import Decoding
from megastyle.config.settings import Precision, Section


class Judge(Section):
    model: str = "openai-community/gpt2"
    """The pretrained GPT-2 that scores fluency, gives features, and starts the style classifiers."""
    layers: PositiveInt = 2
    """Its first blocks that give features and are fine-tuned. Fluency uses all; so does the paper throughout."""
    steps: PositiveInt = 200
    """The most steps of fine-tuning. A small corpus takes fewer."""
    batch_size: PositiveInt = 32
    """Passages in a step of fine-tuning."""
    lr: PositiveFloat = 1e-3
    """The highest learning rate of fine-tuning."""


class Evaluation(Section):
    requests: PositiveInt = 420
    """The most outputs of each system. They come in pairs, and every style gets as many."""
    split: Literal["test", "validation"] = "test"
    """Where the requests come from. A corpus too small for a test split gives its validation split."""
    context_words: PositiveInt = 10
    """The length of a context."""
    reference_words: PositiveInt = 96
    """The greatest length of a reference."""
    new_tokens: Annotated[int, Field(ge=4)] = 64
    """The length of a judged text, in the judge's tokens."""
    code_only: bool = False
    """Judges the style code alone, as the paper does. Otherwise that is one more row."""
    strengths: tuple[NonNegativeFloat, ...] = (0.0, 1.0)
    """More values of `--strength`, for each run's curve."""
    temperature: NonNegativeFloat = Decoding.temperature
    """Of every system's sampling."""
    seed: NonNegativeInt = 0
    """Fixes the requests, the samples and the intervals."""
    precision: Precision = "auto"
    """Of the systems and of the judges."""
    judge: Judge = Judge()


class PerplexityJudge(Section):
    width: PositiveInt = 256
    """Of the LSTM language models."""
    epochs: PositiveFloat = 2.0
    """Their passes over the sentences that they learn."""
    lr: PositiveFloat = 1e-2
    """Their highest learning rate."""


class SentenceEvaluation(Section):
    samples: Annotated[int, Field(ge=2)] = 10_000
    """Sentences of each system, and the most held-out ones. Scores compare only at one number."""
    forward_text: str | None = None
    """A file of other sentences in the corpus's spelling, one on each line, for forward perplexity."""
    temperatures: tuple[NonNegativeFloat, ...] = (0.6, 0.8, 1.0)
    """A plain language model has a row for each."""
    code_temperatures: tuple[NonNegativeFloat, ...] = (0.0,)
    """A model with a code has a row for each. 0 is greedy, as in the paper."""
    seed: NonNegativeInt = 0
    """Fixes the samples and the intervals."""
    precision: Precision = "auto"
    """Of the systems and of the judges."""
    judge: PerplexityJudge = PerplexityJudge()
