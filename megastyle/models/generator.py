"""The generator F: a style encoder, and a GPT-2 decoder that the style code steers."""

import copy
from collections.abc import Sequence

from torch import Tensor, nn

from megastyle.config.settings import Model
from megastyle.kernels.packing import Packing
from megastyle.models.gpt2 import Gpt2
from megastyle.models.portable import Lexicon, Steering, StyleHead, code_to_steering, steering_size
from megastyle.parallel.collectives import fan_out, unshare, unshare_and_fan_out
from megastyle.parallel.layers import ColumnLinear


class Injection(nn.Module):
    """Codes to steering, by one matrix. It starts at zero, where Models A, C+ and D are the teacher."""

    def __init__(self, decoder: Gpt2, settings: Model):
        super().__init__()
        self.kind, self.width, self.group = settings.injection, decoder.shape.width, decoder.execution.group
        self.outputs = steering_size(self.kind, decoder.shape.layers, self.width, settings.adapt_final_norm)
        self.heads = ColumnLinear(settings.code_width, self.outputs, self.group, std=0.0, bias=False)

    def forward(self, codes: Tensor, lexicon: Lexicon | None = None) -> Steering:
        return code_to_steering(codes, self._project, self.kind, self.width, lexicon)

    def _project(self, codes: Tensor) -> Tensor:
        own = self.heads(fan_out(codes, self.group))
        # Inputs are whole on every rank. Of queries and norms, each rank works on a part.
        gather = unshare if self.kind in ("A", "B") else unshare_and_fan_out
        return gather(own.T, self.outputs, self.group).T


class Generator:
    """Parts that are trained start as copies of the teacher's; those that are not are the teacher's own."""

    def __init__(self, teacher: Gpt2, settings: Model, styles: Sequence[str]):
        self.settings, self.styles = settings, list(styles)
        self.by_label = settings.code_from == "label"
        self.own_encoder = settings.train_encoder and not self.by_label
        self.decoder = copy.deepcopy(teacher) if settings.train_decoder else teacher
        self.encoder = copy.deepcopy(teacher.trunk) if self.own_encoder else teacher.trunk
        self.style_head = (
            nn.Embedding(len(styles), settings.code_width)
            if self.by_label
            else StyleHead(teacher.shape.width, settings.code_width)
        )
        self.injection = Injection(teacher, settings)
        self.lexicon = Lexicon(len(styles), teacher.shape.vocabulary) if settings.lexicon else None

    def trained_parts(self) -> nn.ModuleDict:
        parts = nn.ModuleDict({"style_head": self.style_head, "injection": self.injection})
        if self.lexicon:
            parts["lexicon"] = self.lexicon
        if self.own_encoder:
            parts["encoder"] = self.encoder
        if self.settings.train_decoder:
            parts["decoder"] = self.decoder
        return parts

    def encode(self, ids: Tensor, packing: Packing, teacher_features: Tensor | None = None) -> Tensor:
        """A style code for each sequence. A frozen trunk need not run if the teacher already has."""
        reusable = teacher_features is not None and not self.own_encoder
        return self.style_head(teacher_features if reusable else self.encoder(ids, packing), packing.mean)
