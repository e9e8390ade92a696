"""Each kernel against plain PyTorch. Triton runs on the GPU if there is one, and else in its interpreter."""

import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from megastyle.kernels import adaptive_norm, text_loss
from megastyle.kernels.attention import packed_attention
from megastyle.kernels.packing import Packing
from megastyle.parallel.mesh import ALONE, Group
from tests.helpers import DEVICE, execute

pytest.importorskip("triton", reason="Triton exists only for Linux")
from megastyle.kernels import adaptive_norm_triton, text_loss_triton

CPU = torch.device("cpu")
HALF = torch.bfloat16 if DEVICE.type == "cuda" else torch.float16  # The interpreter truncates bf16.
lengths = st.lists(st.integers(1, 9), min_size=1, max_size=5)


def leaves(*shapes, device=CPU, dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(shape, device=device).to(dtype).requires_grad_() for shape in shapes]


def assert_same_function(outputs, wanted, inputs, tolerance):
    upstream = [torch.randn_like(output) for output in outputs]
    gradients = torch.autograd.grad(outputs, inputs, upstream)
    wanted_gradients = torch.autograd.grad(wanted, inputs, [each.to(wanted[0].dtype) for each in upstream])
    for ours, theirs in zip([*outputs, *gradients], [*wanted, *wanted_gradients], strict=True):
        assert_close(ours.float(), theirs.float(), atol=tolerance * max(1, float(theirs.detach().abs().max())), rtol=0)


@pytest.mark.parametrize(
    ("kernel", "device", "dtype", "tolerance"),
    [
        (adaptive_norm, CPU, torch.float32, 1e-5),
        (adaptive_norm, CPU, torch.bfloat16, 3e-2),
        (adaptive_norm_triton, DEVICE, torch.float32, 1e-5),
        (adaptive_norm_triton, DEVICE, HALF, 3e-2),
    ],
)
@pytest.mark.parametrize("sizes", [(5, 0, 1, 9), (1, 1, 1)])
@pytest.mark.parametrize(("width", "adaptive", "residual"), [(40, True, True), (768, True, False), (64, False, True)])
def test_adaptive_norm(kernel, device, dtype, tolerance, sizes, width, adaptive, residual, monkeypatch):
    monkeypatch.setattr(adaptive_norm_triton, "_FORWARD_PROGRAMS", 8)  # So that a lane takes several tokens.
    monkeypatch.setattr(adaptive_norm_triton, "_BACKWARD_PROGRAMS", 8)
    packing, affine = Packing(sizes, device), (len(sizes), width) if adaptive else (width,)
    rows = (packing.tokens, width)
    stream, branch, scale, shift = leaves(rows, rows, affine, affine, device=device, dtype=dtype)
    outputs = kernel.add_and_normalize(stream, branch if residual else None, scale, shift, packing, 1e-5)

    total = stream.float() + branch.float() * residual
    normal = (total - total.mean(1, keepdim=True)) / (total.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
    owner = torch.repeat_interleave(torch.tensor(sizes, device=device)) if adaptive else ...
    wanted = total, scale.float()[owner] * normal + shift.float()[owner]
    assert_same_function(outputs, wanted, [stream, scale, shift, *[branch] * residual], tolerance)


@pytest.mark.parametrize(
    ("kernel", "device", "dtype", "tolerance"),
    [
        (text_loss, CPU, torch.float32, 1e-5),
        (text_loss, CPU, torch.bfloat16, 3e-2),
        (text_loss_triton, DEVICE, torch.float32, 1e-5),
        (text_loss_triton, DEVICE, HALF, 3e-2),
    ],
)
@pytest.mark.parametrize(("lm_weight", "weight"), [(1.0, 0.0), (1.0, 0.7), (0.0, 0.7), (0.5, 0.0)])
def test_text_loss(kernel, device, dtype, tolerance, lm_weight, weight, monkeypatch):
    monkeypatch.setattr(text_loss, "_gradient_kernel", lambda features: kernel.logit_gradient)
    monkeypatch.setattr(text_loss, "CHUNK_TOKENS", {device.type: 4})
    monkeypatch.setattr(text_loss_triton, "_BLOCK", 128)
    vocabulary, shapes = 300, [(11, 8), (320, 8)]
    features, matrix, *taught = leaves(*shapes, *shapes, device=device, dtype=dtype)
    targets = torch.tensor([0, 299, *range(100, 109)], device=device)
    teacher = text_loss.Projection(*(each.detach() for each in taught)) if weight else None
    weights = text_loss.LossWeights(lm_weight, weight)
    ours = text_loss.text_loss(text_loss.Projection(features, matrix), targets, vocabulary, ALONE, teacher, weights)

    logits = features.float() @ matrix.float()[:vocabulary].T
    soft_targets = (taught[0].float() @ taught[1].float()[:vocabulary].T).softmax(1).detach()
    lm, distill = (F.cross_entropy(logits, wanted, reduction="sum") for wanted in (targets, soft_targets))
    assert_close([ours.lm, ours.distill], [lm, distill * bool(weight)], rtol=tolerance, atol=0)
    assert_same_function([ours.total], [lm_weight * lm + weight * distill], [features, matrix], tolerance)


def test_bf16_loss_is_accurate_on_logits_near_minus_100():
    features, matrix = leaves((64, 16), (512, 16))
    features, matrix = (each.detach().clone() for each in (features, 0.3 * matrix))
    features[:, 0], matrix[:, 0] = 100, -1
    features, matrix, targets = features.bfloat16(), matrix.bfloat16(), torch.arange(64)
    wanted = F.cross_entropy(features.float() @ matrix.float().T, targets, reduction="none")
    naive = F.cross_entropy((features @ matrix.T).float(), targets, reduction="none")
    ours = [
        text_loss.text_loss(text_loss.Projection(f[None], matrix), t[None], 512, ALONE).lm
        for f, t in zip(features, targets, strict=True)
    ]
    assert (torch.stack(ours) - wanted).abs().max() < 0.02 < (naive - wanted).abs().mean()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)])
@given(sizes=lengths)
def test_attention_stays_within_each_sequence(dtype, tolerance, sizes):
    packing = Packing(tuple(sizes), DEVICE)
    (qkv,) = leaves((packing.tokens, 3, 2, 8), device=DEVICE, dtype=dtype)
    query, key, value = qkv.float().permute(1, 2, 0, 3)
    allowed = torch.block_diag(*(torch.ones(size, size, device=DEVICE).tril() for size in sizes)).bool()
    wanted = (0.3 * query @ key.mT).masked_fill(~allowed, -torch.inf).softmax(-1) @ value
    assert_same_function([packed_attention(qkv, packing, 0.3)], [wanted.transpose(0, 1).flatten(1)], [qkv], tolerance)


@given(sizes=lengths, ranks=st.integers(2, 8))
def test_the_ranks_shares_of_a_packing_make_it_up(sizes, ranks):
    packing = Packing(tuple(sizes), CPU)
    shares = [packing.share(Group(ranks, rank)) for rank in range(ranks)]
    assert len({share.tokens for share in shares}) == 1
    assert torch.equal(torch.cat([share.owners for share in shares])[: packing.tokens], packing.owners)


def test_triton_kernels_compile_for_sm_90():
    printed = execute(sys.executable, "-m", "tests.programs.compile_kernels", env={"TRITON_INTERPRET": "0"}).stdout
    assert printed.count("sm_90") == 8
