"""The networks that judge a text. The comparator and the discriminator read features, so gradients pass through."""

import torch
from torch import Tensor, nn

from megastyle.config.settings import Size
from megastyle.kernels.packing import Packing
from megastyle.models.gpt2 import Trunk
from megastyle.models.portable import Standardize
from megastyle.models.transformer import Execution, Stack, StackShape


class Summarizer(nn.Module):
    """A text's features to one vector."""

    def __init__(self, feature_width: int, size: Size, execution: Execution):
        super().__init__()
        self.shape = StackShape(layers=size.layers, width=size.width, heads=size.heads)
        self.standardize = Standardize(feature_width)
        self.input = nn.Linear(feature_width, size.width)
        self.stack = Stack(self.shape, execution)

    def forward(self, features: Tensor, packing: Packing) -> Tensor:
        return packing.mean(self.stack(self.input(self.standardize(features)), packing))


class Comparator(nn.Module):
    def __init__(self, feature_width: int, size: Size, execution: Execution):
        super().__init__()
        self.summarize = Summarizer(feature_width, size, execution)
        self.pair_head = nn.Sequential(nn.Linear(2 * size.width, size.width), nn.GELU(), nn.Linear(size.width, 1))

    def same_style(self, first: Tensor, second: Tensor) -> Tensor:
        """The logit that two summaries share a style. Their order makes no difference."""
        return self.pair_head(torch.cat([first * second, (first - second).square()], dim=1))[:, 0].float()


class StyleClassifiers(nn.Module):
    """Appendix C's binary classifiers, one for each style. They share their GPT-2, so a text is read only once."""

    def __init__(self, trunk: Trunk, styles: int):
        super().__init__()
        width = trunk.position_embedding.shape[1]
        self.trunk, self.standardize, self.heads = trunk, Standardize(width), nn.Linear(width, styles)
        nn.init.zeros_(self.heads.weight)

    def forward(self, ids: Tensor, packing: Packing) -> Tensor:
        """For each text and style, the logit that the text has the style."""
        return self.heads(packing.mean(self.standardize(self.trunk(ids, packing)))).float()


class Discriminator(nn.Module):
    def __init__(self, feature_width: int, size: Size, execution: Execution):
        super().__init__()
        self.summarize = Summarizer(feature_width, size, execution)
        self.head = nn.Linear(size.width, 1)

    def forward(self, features: Tensor, packing: Packing) -> Tensor:
        """The logit that each text's features are the teacher's."""
        return self.head(self.summarize(features, packing))[:, 0].float()
