"""Single kernels, forward and backward."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.case import DEVICE, DTYPE, ON_GPU, Case
from megastyle.kernels.adaptive_norm import add_and_normalize
from megastyle.kernels.packing import Packing
from megastyle.kernels.text_loss import LossWeights, Projection, text_loss
from megastyle.parallel.mesh import ALONE


def _random(*shape: int, std: float = 1.0) -> Tensor:
    return (std * torch.randn(shape, device=DEVICE, dtype=DTYPE)).requires_grad_()


def _case(label: str, ours: Callable, plain: Callable, inputs: list[Tensor], upstream: object = None) -> Case:
    def both_passes(forward: Callable) -> Callable[[], object]:
        return lambda: torch.autograd.grad(forward(*inputs), inputs, upstream)

    peers = {"eager": both_passes(plain), "compiled": both_passes(torch.compile(plain, dynamic=False))}
    return Case(label, both_passes(ours), peers)


@contextmanager
def adaptive_norm(width: int, corpus: object) -> Iterator[Case]:
    count, length = (128, 512) if ON_GPU else (16, 256)
    packing = Packing((length,) * count, DEVICE)

    def ours(stream: Tensor, branch: Tensor, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
        return add_and_normalize(stream, branch, scale, shift, packing, 1e-5)

    def plain(stream: Tensor, branch: Tensor, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
        total = stream + branch
        normal = F.layer_norm(total, total.shape[1:]).view(count, length, -1)
        return total, (normal * scale[:, None] + shift[:, None]).flatten(0, 1)

    stream, branch, *upstream = (_random(packing.tokens, width) for _ in range(4))
    inputs = [stream, branch, _random(count, width), _random(count, width)]
    case = _case(f"{packing.tokens} tokens, width {width}", ours, plain, inputs, upstream)
    yield replace(case, bytes_moved=8 * stream.nbytes)  # Two in and two out, then three in and one out.


@contextmanager
def lm_loss(corpus: object) -> Iterator[Case]:
    tokens, vocabulary = 16384 if ON_GPU else 4096, 50257
    targets = torch.randint(vocabulary, (tokens,), device=DEVICE)
    teacher = Projection(_random(tokens, 768).detach(), _random(50304, 768, std=0.05).detach())

    def ours(features: Tensor, weight: Tensor) -> Tensor:
        return text_loss(Projection(features, weight), targets, vocabulary, ALONE, teacher, LossWeights(1.0, 1.0)).total

    def plain(features: Tensor, weight: Tensor) -> Tensor:
        log_f = (features @ weight[:vocabulary].T).float().log_softmax(1)
        h = (teacher.features @ teacher.weight[:vocabulary].T).float().softmax(1)
        return F.nll_loss(log_f, targets, reduction="sum") - (h * log_f).sum()

    case = _case(f"{tokens} tokens", ours, plain, [_random(tokens, 768), _random(50304, 768, std=0.05)])
    yield replace(case, flops=4 * 2 * tokens * 768 * 50304)


BENCHMARKS = {"adaln": [partial(adaptive_norm, width) for width in (768, 4096)], "lm-loss": [lm_loss]}
