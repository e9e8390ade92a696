"""SALSA-TEXT's autoencoder of sentences, and the LSTM one that it is compared with."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from megastyle.config.settings import Sentences, Size
from megastyle.kernels.packing import Packing
from megastyle.models.gpt2 import Gpt2, Gpt2Shape, Trunk
from megastyle.models.lstm import LstmTrunk
from megastyle.models.portable import UNSTEERED, Steering
from megastyle.models.transformer import INIT_STD, Design, Execution, sinusoids


def sentence_shape(settings: Sentences, vocabulary: int, longest: int) -> Gpt2Shape:
    """A sentence takes one more position, for the token that begins or ends it."""
    size = settings.model_dump(include=set(Size.model_fields))
    return Gpt2Shape(**size, activation="relu", vocabulary=vocabulary, positions=max(longest + 1, settings.code_steps))


def on_sphere(codes: Tensor) -> Tensor:
    """(sentences, steps, width), each of length 1."""
    return F.normalize(codes.flatten(1).float(), dim=1).view_as(codes)


def spread(codes: Tensor, like: Tensor) -> Tensor:
    """Codes as a network reads them, with numbers of about 1."""
    return (codes * codes[0].numel() ** 0.5).to(like.dtype)


class Autoencoder(nn.Module):
    """With `method=lm` it is the decoder alone, a plain language model."""

    def __init__(self, settings: Sentences, shape: Gpt2Shape, end: int, execution: Execution):
        super().__init__()
        self.settings, self.end, self.has_code = settings, end, settings.method != "lm"
        self.decoder = Gpt2(shape, execution, self._trunk(shape, execution, decodes=True))
        if self.has_code:
            self.encoder = self._trunk(shape, execution, decodes=False)
            self.encoder.token_embedding = self.decoder.trunk.token_embedding
            self.to_code = nn.Linear(shape.width, settings.code_width)
            self.from_code = nn.Linear(settings.code_width, shape.width)
            self.step_embedding = nn.Parameter(INIT_STD * sinusoids(settings.code_steps, shape.width))

    @property
    def device(self) -> torch.device:
        return self.decoder.output.weight.device

    def encode(self, sentences: Sequence[Sequence[int] | np.ndarray], steering: Steering = UNSTEERED) -> Tensor:
        """Each step of a code is made from its share of the tokens, so with a step for each token, codes are full."""
        steps = self.settings.code_steps
        ended = [np.concatenate([each, [self.end] * max(1, steps - len(each))]) for each in sentences]
        ids, packing = Packing.pack(ended, self.device)
        edges = np.array(packing.lengths)[:, None] * np.arange(steps + 1) // steps
        shares = Packing(tuple(np.diff(edges).flatten().tolist()), self.device)
        pooled = shares.mean(self.encoder(ids, packing, steering))
        return on_sphere(self.to_code(pooled).unflatten(0, (-1, steps)))

    def memory(self, codes: Tensor) -> Tensor:
        """What the decoder reads of them."""
        return self.from_code(spread(codes, self.step_embedding)) + self.step_embedding

    def _trunk(self, shape: Gpt2Shape, execution: Execution, decodes: bool) -> Trunk | LstmTrunk:
        reads_code = decodes and self.has_code
        if self.settings.network == "lstm":
            return LstmTrunk(shape, execution, reads_code)
        trunk = Trunk(shape, execution, Design(causal=decodes, reads_memory=reads_code))
        trunk.position_embedding = nn.Parameter(INIT_STD * sinusoids(shape.positions, shape.width))
        return trunk
