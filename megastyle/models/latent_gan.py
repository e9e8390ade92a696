"""SALSA-TEXT's generator and discriminator of codes. The LSTM baselines have perceptrons in their place."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from megastyle.config.settings import Sentences, Size
from megastyle.kernels.packing import Packing
from megastyle.models.autoencoder import on_sphere, spread
from megastyle.models.portable import Steering
from megastyle.models.spectral import normalize_spectrally
from megastyle.models.transformer import Design, Execution, Stack, StackShape

_DESIGN = Design(causal=False, normalized=False, renews_positions=True)


class _OverSteps(nn.Module):
    """(sentences, steps, inputs) to (sentences, steps, outputs)."""

    def __init__(self, inputs: int, outputs: int, settings: Sentences, size: Size):
        super().__init__()
        self.shape = StackShape(layers=size.layers, width=size.width, heads=size.heads, activation="relu")
        self.input, self.output = nn.Linear(inputs, size.width), nn.Linear(size.width, outputs)
        self.stack = Stack(self.shape, Execution(), _DESIGN) if settings.network == "transformer" else None
        widths = () if self.stack else (size.width, *[self.shape.hidden] * size.layers, size.width)
        # At a ReLU's kink, rounding would make the gradient penalty's gradient jump, and layouts drift apart.
        self.perceptron = nn.Sequential(*(each for pair in pairwise(widths) for each in (nn.GELU(), nn.Linear(*pair))))
        if self.stack:
            normalize_spectrally(self)

    def transform(self, inputs: Tensor, kept_heads: Tensor | None = None) -> Tensor:
        hidden = self.input(inputs.to(self.input.bias.dtype))
        if self.stack is None:
            return self.output(F.gelu(self.perceptron(hidden)))
        packing = Packing((hidden.shape[1],) * len(hidden), hidden.device)
        return self.output(self.stack(hidden.flatten(0, 1), packing, Steering(kept_heads=kept_heads)).view_as(hidden))


class CodeGenerator(_OverSteps):
    def __init__(self, settings: Sentences, size: Size):
        super().__init__(settings.noise_width, settings.code_width, settings, size)
        self.steps = settings.code_steps

    def forward(self, noise: Tensor) -> Tensor:
        """The same noise goes to every step, and positional encodings tell them apart."""
        return on_sphere(self.transform(noise[:, None].expand(-1, self.steps, -1)))


class CodeDiscriminator(_OverSteps):
    def __init__(self, settings: Sentences, size: Size):
        super().__init__(settings.code_width, 1, settings, size)

    def forward(self, codes: Tensor, kept_heads: Tensor | None = None) -> Tensor:
        return self.transform(spread(codes, self.input.bias), kept_heads).float().mean((1, 2))


class Prior(nn.Module):
    """From Gaussian noise to codes: the AAE's are uniform on the sphere, and the ARAE's come from its generator."""

    def __init__(self, settings: Sentences, size: Size):
        super().__init__()
        self.code_shape = settings.code_steps, settings.code_width
        self.generator = CodeGenerator(settings, size) if settings.method == "arae" else None
        self.noise_width = settings.noise_width if self.generator else settings.code_steps * settings.code_width

    def forward(self, noise: Tensor) -> Tensor:
        return self.generator(noise) if self.generator else on_sphere(noise.unflatten(1, self.code_shape))
