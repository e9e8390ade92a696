"""The language-modelling and distillation losses (equations 4 and 5), without keeping any logits.

With weights a and w, both have one gradient on the logits: (a + w) softmax(F) - a onehot - w softmax(H).
So each chunk of tokens is projected, turned into that gradient and projected back, all in the forward pass.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from megastyle.parallel.collectives import fan_out
from megastyle.parallel.mesh import Group

CHUNK_TOKENS = {"cpu": 896, "cuda": 8192}
_BLOCK_WORDS, _BLOCK_TOKENS = 1024, 8
_NEVER = -30000.0  # The logit of a padding row. It is finite, so that 0 times it is 0.

MergeNormalizers = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Projection:
    """Features, and this rank's rows of the matrix that turns them into logits."""

    features: Tensor
    weight: Tensor


class LossWeights(NamedTuple):
    lm: float = 1.0
    distill: float = 0.0


LM_ALONE = LossWeights()


class TextLoss(NamedTuple):
    """Sums over tokens. Only `total`, the weighted sum of the other two, carries a gradient."""

    total: Tensor
    lm: Tensor
    distill: Tensor


def text_loss(
    student: Projection,
    targets: Tensor,
    vocabulary: int,
    group: Group,
    teacher: Projection | None = None,
    weights: LossWeights = LM_ALONE,
) -> TextLoss:
    features = fan_out(student.features, group)
    options = targets, vocabulary, group, teacher, weights, torch.is_grad_enabled()
    return TextLoss(*_TextLoss.apply(features, student.weight, *options))


def token_losses(model: Projection, targets: Tensor) -> Tensor:
    """Each token's loss, with no gradient. The vocabulary goes by in blocks whose logits stay in the cache."""
    blocks = model.weight.split(_BLOCK_WORDS)
    normalizers = torch.stack([(model.features @ block.T).float().logsumexp(1) for block in blocks]).logsumexp(0)
    return normalizers - (model.features.float() * model.weight[targets].float()).sum(1)


def centre_rows(weight: Tensor, group: Group) -> Tensor:
    """Gives the same softmax from logits near 0. GPT-2's own lie near -100, where bf16 has steps of 0.5."""
    return weight - (group.sum_(weight.mean(0, dtype=torch.float32)) / group.size).to(weight.dtype)


def logit_gradient(
    logits: Tensor, taught: Tensor | None, targets: Tensor, weights: LossWeights, merge: MergeNormalizers
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the gradient, each token's log-normaliser, and this rank's term of its mean logit under the teacher.

    `targets` index this rank's columns and may lie outside them. The logits may be overwritten.
    """
    # With no other rank to ask, a few rows at a time stay in the cache through all the steps.
    rows = _BLOCK_TOKENS if merge is _alone else len(logits)
    columns, held = _own_columns(targets, logits)
    hits, sums = -weights.lm * held.float(), logits.new_zeros(2, len(logits), dtype=torch.float32)
    for block in (slice(start, start + rows) for start in range(0, len(logits), rows)):
        exact = logits[block].float()
        gradient = exact.softmax(1)
        sums[0, block], share = _merged(exact, gradient, merge)
        if weights != LM_ALONE or merge is not _alone:
            gradient *= sum(weights) * share
        if taught is not None:
            wanted = taught[block].float().softmax(1)
            if merge is not _alone:
                wanted *= _merged(taught[block], wanted, merge)[1]
            gradient.sub_(wanted, alpha=weights.distill)
            sums[1, block] = wanted.mul_(exact).sum(1)
        logits[block] = gradient.scatter_add_(1, columns[block], hits[block])
    return logits, sums[0], sums[1]


def _merged(logits: Tensor, probabilities: Tensor, merge: MergeNormalizers) -> tuple[Tensor, Tensor]:
    """The log-normaliser over all ranks' columns, and the share of the mass that lies in this rank's."""
    own = logits.amax(1).float() - probabilities.amax(1).log()
    merged = merge(own)
    return merged, (own - merged).exp()[:, None]


def _alone(normalizer: Tensor) -> Tensor:
    return normalizer


def _own_columns(targets: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    held = (targets >= 0) & (targets < logits.shape[1])
    return (targets * held)[:, None], held[:, None]


def _gradient_kernel(features: Tensor) -> Callable[..., tuple[Tensor, Tensor, Tensor]]:
    if not features.is_cuda:
        return logit_gradient
    from megastyle.kernels import text_loss_triton

    return text_loss_triton.logit_gradient


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """`total` is in fp32. A CPU widens a whole term before it adds it, so there the terms are small."""
    if right.dtype == total.dtype:
        total.addmm_(left, right)
        return
    rows = len(total) if total.is_cuda else _BLOCK_WORDS
    for own, part in zip(total.split(rows), left.split(rows), strict=True):
        own.add_(part @ right)


class _TextLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        targets: Tensor,
        vocabulary: int,
        group: Group,
        teacher: Projection | None,
        weights: LossWeights,
        training: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        first_column = group.rank * len(weight)
        exact = weight.dtype == torch.float32

        def prepare(matrix: Tensor) -> Tensor:
            return matrix if exact else centre_rows(matrix, group)

        def project(rows: Tensor, matrix: Tensor) -> Tensor:
            logits = rows @ matrix.T
            logits[:, max(0, vocabulary - first_column) :] = _NEVER
            return logits

        def merge(normalizer: Tensor) -> Tensor:
            return group.gather(normalizer[None]).logsumexp(0)

        matrix = prepare(weight)
        taught_matrix = matrix if teacher is None or teacher.weight is weight else prepare(teacher.weight)
        d_features = torch.empty_like(features) if training and ctx.needs_input_grad[0] else None
        d_weight = torch.zeros_like(weight, dtype=torch.float32) if training and ctx.needs_input_grad[1] else None
        sums = features.new_zeros(2, dtype=torch.float32)
        kernel, chunks = _gradient_kernel(features), -(-len(features) // CHUNK_TOKENS[features.device.type])
        for number in range(chunks):
            chunk = slice(number * len(features) // chunks, (number + 1) * len(features) // chunks)
            logits, own_targets = project(features[chunk], matrix), targets[chunk] - first_column
            taught = None if teacher is None else project(teacher.features[chunk], taught_matrix)
            columns, held = _own_columns(own_targets, logits)
            chosen = (logits.gather(1, columns) * held)[:, 0].float()
            gradient, normalizer, expected = kernel(
                logits, taught, own_targets, weights, merge if group.size > 1 else _alone
            )
            sums += (normalizer - group.sum_(torch.stack([chosen, expected]))).sum(1)
            del logits, taught  # Or they would still be held when the next are made.
            if d_features is not None:
                torch.mm(gradient, matrix, out=d_features[chunk])
            if d_weight is not None:
                _add_product(d_weight, gradient.T, features[chunk])
            del gradient
        ctx.gradients, ctx.dtype = (d_features, d_weight), weight.dtype
        lm, distill = sums[0].clone(), sums[1] * (teacher is not None)
        ctx.mark_non_differentiable(lm, distill)
        return weights.lm * lm + weights.distill * distill, lm, distill

    @staticmethod
    def backward(ctx: Any, d_total: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [None if stored is None else stored.mul_(d_total).to(ctx.dtype) for stored in ctx.gradients]
        del ctx.gradients
        return *gradients, *[None] * 6
