"""GPT-2, as the paper divides it: a feature extractor and an output layer."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from megastyle.kernels.packing import Packing
from megastyle.kernels.text_loss import LM_ALONE, LossWeights, Projection, TextLoss, centre_rows, text_loss
from megastyle.models.portable import UNSTEERED, Steering
from megastyle.models.transformer import AS_GPT2, INIT_STD, Cache, Design, Execution, Stack, StackShape
from megastyle.parallel.layers import Embedding, Linear, random_weight
from megastyle.parallel.mesh import Group
from megastyle.parallel.splits import WHOLE, Split


@dataclass(frozen=True, kw_only=True)
class Gpt2Shape(StackShape):
    vocabulary: int
    positions: int
    tied: bool = True


class Trunk(nn.Module):
    """Tokens to features."""

    def __init__(self, shape: Gpt2Shape, execution: Execution, design: Design = AS_GPT2):
        super().__init__()
        self.token_embedding = Embedding(shape.vocabulary, shape.width, execution.group, INIT_STD)
        self.position_embedding = random_weight(shape.positions, shape.width, INIT_STD / 2, WHOLE)
        self.stack = Stack(shape, execution, design)

    def forward(
        self, ids: Tensor, packing: Packing, steering: Steering = UNSTEERED, cache: Cache | None = None
    ) -> Tensor:
        """A row for each of `ids`. A prefix takes a position, but has no row."""
        inputs = self.token_embedding(ids)
        if steering.bias is not None:
            inputs = inputs + F.embedding(packing.owners, steering.bias)
        if steering.prefix is None:
            return self._transform(inputs, packing, steering, cache)
        text, _ = packing.prefixed.spans(range(len(packing)), packing.lengths, 1)
        inputs = F.embedding(packing.prefixed.owners, steering.prefix).index_copy(0, text, inputs)
        return self._transform(inputs, packing.prefixed, steering, cache)[text]

    def _transform(self, inputs: Tensor, packing: Packing, steering: Steering, cache: Cache | None) -> Tensor:
        positions = packing.positions if cache is None else cache.positions(packing)
        if steering.prefix is not None:
            # It pushes the last token of a full paragraph past the table, but that token predicts nothing.
            positions = positions.clamp(max=len(self.position_embedding) - 1)
        return self.stack(inputs + F.embedding(positions, self.position_embedding), packing, steering, cache)


class OutputLayer(Linear):
    """Features to logits or to losses. Both go through `forward`, where ZeRO 3 gathers the weight."""

    def __init__(self, shape: Gpt2Shape, group: Group, tied_to: nn.Parameter | None):
        super().__init__()
        self.vocabulary, self.group = shape.vocabulary, group
        split = Split(group, unpadded=shape.vocabulary)
        self.splits = {"weight": split}
        self.weight = random_weight(shape.vocabulary, shape.width, INIT_STD, split) if tied_to is None else tied_to

    def forward(
        self,
        features: Tensor,
        targets: Tensor | None = None,
        teacher: Projection | None = None,
        weights: LossWeights = LM_ALONE,
    ) -> Tensor | TextLoss:
        if targets is not None:
            student = Projection(features, self.weight)
            return text_loss(student, targets, self.vocabulary, self.group, teacher, weights)
        return self.group.gather(self.project(features).T).T[:, : self.vocabulary].float()

    def logits_of(self, features: Tensor, tokens: Tensor) -> Tensor:
        """Of some tokens for each row alone. The weight must be whole."""
        return (F.embedding(tokens, self.weight) @ features[:, :, None])[:, :, 0].float()

    def centre(self) -> None:
        """For decoding in bf16. It unties the weight, so it is not for training."""
        with torch.no_grad():
            self.weight = nn.Parameter(centre_rows(self.weight, self.group))


class Gpt2(nn.Module):
    def __init__(self, shape: Gpt2Shape, execution: Execution, trunk: Any = None):
        """Another `trunk` must be called as `Trunk` is, and have its `token_embedding`."""
        super().__init__()
        self.shape, self.execution = shape, execution
        self.trunk: Trunk = trunk or Trunk(shape, execution)
        self.output = OutputLayer(shape, execution.group, self.trunk.token_embedding.weight if shape.tied else None)
