"""Residual add, LayerNorm, and a scale and shift for each sequence (equation 8), as one operation."""

import torch
import torch.nn.functional as F
from torch import Tensor

from megastyle.kernels.packing import Packing


def add_and_normalize(
    stream: Tensor, branch: Tensor | None, scale: Tensor, shift: Tensor, packing: Packing, eps: float
) -> tuple[Tensor, Tensor]:
    """Returns `stream + branch`, and that sum normalised.

    `scale` and `shift` are (sequences, width), or (width,) for an ordinary LayerNorm.
    """
    if stream.is_cuda:
        from megastyle.kernels import adaptive_norm_triton

        with torch.cuda.device_of(stream):  # Triton launches on the current GPU.
            return adaptive_norm_triton.add_and_normalize(stream, branch, scale, shift, packing, eps)
    total = stream if branch is None else stream + branch
    width = total.shape[1:]
    if scale.dim() == 1:
        return total, F.layer_norm(total, width, scale, shift, eps)
    if max(packing.lengths) == min(packing.lengths) == 1:
        return total, torch.addcmul(shift, F.layer_norm(total, width, eps=eps), scale)
    # A native LayerNorm for each sequence fuses the modulation and its gradients. Indexing them by token is slower.
    sequences = zip(total.split(packing.lengths), scale, shift, strict=True)
    return total, torch.cat([F.layer_norm(rows, width, gain, bias, eps) for rows, gain, bias in sequences])
