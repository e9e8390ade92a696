"""What the decoder reads of a batch in the paper's two streams (section 4.1), and which of its tokens count."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from megastyle.config.settings import Generator
from megastyle.data.sampler import Batch, Paragraph


@dataclass(frozen=True)
class Streams:
    batch: Batch
    settings: Generator

    @property
    def rows(self) -> list[Paragraph]:
        return self.batch.paragraphs[: self.batch.rows]

    @property
    def context_lengths(self) -> list[int]:
        return [row.context for row in self.rows]

    @property
    def reference_lengths(self) -> list[int]:
        """Of each row's cross-style reference."""
        return [self.batch.packing.lengths[other] for other in self.batch.other_style]

    def within_references(self, lengths: Sequence[int]) -> list[int]:
        return [min(pair) for pair in zip(lengths, self.reference_lengths, strict=True)]

    # The reconstruction stream: whole paragraphs, with a code of their own style.

    @cached_property
    def swapped(self) -> list[int]:
        """How many of each row's first tokens give way to its cross-style reference's. Those carry no loss."""
        rows = zip(self.rows, self.within_references(self.context_lengths), strict=True)
        # Code dropout takes the rows of low luck, so that no row loses both its context and its code.
        return [min(length, len(row.tokens) - 2) * (row.luck > 1 - self.settings.swap_contexts) for row, length in rows]

    @property
    def predicted_tokens(self) -> int:
        return self.batch.own.tokens - self.batch.rows - sum(self.swapped)

    @cached_property
    def paragraphs(self) -> Tensor:
        """A paragraph's own context gives its style away. After one of another style, the decoder needs the code."""
        batch = self.batch
        own, foreign = (batch.packing.spans(rows, self.swapped)[0] for rows in (range(batch.rows), batch.other_style))
        return batch.tokens[: batch.own.tokens].index_copy(0, own, batch.tokens[foreign])

    def drop_codes(self, codes: Tensor) -> Tensor:
        if not self.settings.code_dropout:
            return codes
        return codes * codes.new_tensor([row.luck >= self.settings.code_dropout for row in self.rows])[:, None]

    # The cross-style stream: contexts and any rollout, with a code of another style.

    @property
    def unjudged_lengths(self) -> list[int]:
        return self.context_lengths if self.settings.rollout_tokens else [0] * self.batch.rows

    @property
    def judged_lengths(self) -> list[int]:
        return [self.settings.rollout_tokens or context for context in self.context_lengths]
