"""The generator F: a style encoder, and a GPT-2 decoder that the style code steers (Model D)."""

import copy

from torch import Tensor, nn

from megastyle.config.settings import Model
from megastyle.kernels.packing import Packing
from megastyle.models.gpt2 import Gpt2
from megastyle.models.portable import StyleHead, code_to_offsets
from megastyle.parallel.collectives import fan_out, unshare_and_fan_out
from megastyle.parallel.layers import ColumnLinear


class AdaptiveNorms(nn.Module):
    """The heads of all adaptive LayerNorms, as one matrix. It starts at zero, where the decoder is the teacher."""

    def __init__(self, decoder: Gpt2, settings: Model):
        super().__init__()
        self.width, self.group = decoder.shape.width, decoder.execution.group
        self.outputs = (2 * decoder.shape.layers + settings.adapt_final_norm) * 2 * self.width
        self.heads = ColumnLinear(settings.code_width, self.outputs, self.group, std=0.0, bias=False)

    def forward(self, codes: Tensor) -> Tensor:
        return code_to_offsets(codes, self._project, self.width)

    def _project(self, codes: Tensor) -> Tensor:
        own = self.heads(fan_out(codes, self.group))
        return unshare_and_fan_out(own.T, self.outputs, self.group).T


class Generator:
    """Parts that are trained start as copies of the teacher's; those that are not are the teacher's own."""

    def __init__(self, teacher: Gpt2, settings: Model):
        self.settings = settings
        self.decoder = copy.deepcopy(teacher) if settings.train_decoder else teacher
        self.encoder = copy.deepcopy(teacher.trunk) if settings.train_encoder else teacher.trunk
        self.style_head = StyleHead(teacher.shape.width, settings.code_width)
        self.injection = AdaptiveNorms(teacher, settings)

    def trained_parts(self) -> nn.ModuleDict:
        parts = nn.ModuleDict({"style_head": self.style_head, "injection": self.injection})
        if self.settings.train_encoder:
            parts["encoder"] = self.encoder
        if self.settings.train_decoder:
            parts["decoder"] = self.decoder
        return parts

    def encode(self, ids: Tensor, packing: Packing, teacher_features: Tensor | None = None) -> Tensor:
        """A style code for each sequence. A frozen trunk need not run if the teacher already has."""
        reusable = teacher_features is not None and not self.settings.train_encoder
        return self.style_head(teacher_features if reusable else self.encoder(ids, packing), packing.mean)
