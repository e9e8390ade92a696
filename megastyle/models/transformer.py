"""The one transformer block, and a stack of them, over packed sequences.

Under tensor parallelism a rank holds some heads and hidden units for all tokens, and, in the residual stream and
the norms, all channels for its share of the tokens.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from megastyle.kernels.adaptive_norm import add_and_normalize
from megastyle.kernels.attention import memory_attention, packed_attention
from megastyle.kernels.packing import Packing
from megastyle.models.portable import UNSTEERED, Steering, modulate, steer_queries
from megastyle.parallel.collectives import fan_out, share, unshare
from megastyle.parallel.layers import Activation, ColumnLinear, RowLinear, tanh_gelu
from megastyle.parallel.mesh import ALONE, Group

INIT_STD = 0.02
ACTIVATIONS: dict[str, Activation] = {
    "gelu_new": tanh_gelu,
    "gelu_fast": tanh_gelu,
    "gelu_pytorch_tanh": tanh_gelu,
    "gelu": F.gelu,
    "relu": F.relu,
    "silu": F.silu,
    "swish": F.silu,
    "tanh": torch.tanh,
}


@dataclass(frozen=True, kw_only=True)
class StackShape:
    """What a stack computes."""

    layers: int
    width: int
    heads: int
    inner_width: int | None = None
    activation: str = "gelu_new"
    norm_eps: float = 1e-5
    scale_by_head_width: bool = True
    scale_by_depth: bool = False

    @property
    def hidden(self) -> int:
        return self.inner_width or 4 * self.width


@dataclass(frozen=True)
class Design:
    """Where a stack departs from GPT-2's."""

    causal: bool = True
    reads_memory: bool = False
    normalized: bool = True
    renews_positions: bool = False
    """Adds positional encodings before every block."""


AS_GPT2 = Design()


def sinusoids(count: int, width: int) -> Tensor:
    """The positional encodings of Vaswani et al."""
    channels = torch.arange(width)
    angles = torch.arange(count)[:, None] * 10_000 ** (-(channels - channels % 2) / width)
    return torch.where(channels % 2 == 0, angles.sin(), angles.cos())


@dataclass(frozen=True)
class Execution:
    """How a stack is run."""

    group: Group = ALONE
    dropout: float = 0.0
    recompute: bool = False


class Cache(Protocol):
    """The keys and values of earlier tokens, while decoding."""

    kept: dict[nn.Module, Any]
    """Anything else that a module needs again for the next token."""

    def positions(self, packing: Packing) -> Tensor: ...

    def attend(self, layer: int, qkv: Tensor, packing: Packing, scale: float) -> Tensor: ...


@dataclass(frozen=True)
class Tokens:
    """What every block must know about the tokens of one pass."""

    packing: Packing
    own_share: Packing
    cache: Cache | None


@dataclass(frozen=True)
class BlockSteering:
    """One block's part of a `Steering`."""

    attention_offsets: Tensor | None
    mlp_offsets: Tensor | None
    queries: Tensor | None
    """Those of this rank's heads."""
    keep_queries: bool
    memory: Tensor | None
    kept_heads: Tensor | None


class AddNorm(nn.Module):
    """Adds the last branch to the residual stream, then normalises. Style offsets make the norm adaptive."""

    def __init__(self, shape: StackShape, execution: Execution):
        super().__init__()
        self.eps, self.execution = shape.norm_eps, execution
        self.weight = nn.Parameter(torch.ones(shape.width))
        self.bias = nn.Parameter(torch.zeros(shape.width))

    def forward(
        self, stream: Tensor, branch: Tensor | None, tokens: Tokens, offsets: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        group, dropout = self.execution.group, self.execution.dropout
        if dropout and self.training:
            # The first norm has no branch, and its stream is the embeddings.
            stream, branch = (
                (F.dropout(stream, dropout), None) if branch is None else (stream, F.dropout(branch, dropout))
            )
        scale: Tensor = self.weight
        shift: Tensor = self.bias
        if group.size > 1:
            scale, shift = fan_out(torch.stack([scale, shift]), group)  # One collective for both gradients.
        if offsets is not None:
            scale, shift = modulate(scale, shift, offsets)
        return add_and_normalize(stream, branch, scale, shift, tokens.own_share, self.eps)


class Add(nn.Module):
    """In the place of `AddNorm`, where there is no norm."""

    def forward(self, stream: Tensor, branch: Tensor | None, *_: object) -> tuple[Tensor, Tensor]:
        total = stream if branch is None else stream + branch
        return total, total


def _norm(shape: StackShape, execution: Execution, design: Design) -> nn.Module:
    return AddNorm(shape, execution) if design.normalized else Add()


class Block(nn.Module):
    """GPT-2's block. It leaves its last residual add to the next norm, which fuses it."""

    def __init__(self, shape: StackShape, layer: int, execution: Execution, design: Design):
        super().__init__()
        self.layer, self.group, self.design = layer, execution.group, design
        self.head_width = shape.width // shape.heads
        self.scale = self.head_width**-0.5 if shape.scale_by_head_width else 1.0
        self.scale /= layer + 1 if shape.scale_by_depth else 1
        self.activation = ACTIVATIONS[shape.activation]
        residual_std = INIT_STD / (2 * shape.layers) ** 0.5
        self.attention_norm = _norm(shape, execution, design)
        self.qkv = ColumnLinear(shape.width, 3 * shape.width, self.group, INIT_STD, pieces=3)
        self.attention_output = RowLinear(shape.width, shape.width, self.group, residual_std)
        if design.reads_memory:
            self.memory_norm = _norm(shape, execution, design)
            self.memory_query = ColumnLinear(shape.width, shape.width, self.group, INIT_STD)
            self.memory_kv = ColumnLinear(shape.width, 2 * shape.width, self.group, INIT_STD, pieces=2)
            self.memory_output = RowLinear(shape.width, shape.width, self.group, residual_std)
        self.mlp_norm = _norm(shape, execution, design)
        self.mlp_input = ColumnLinear(shape.width, shape.hidden, self.group, INIT_STD)
        self.mlp_output = RowLinear(shape.hidden, shape.width, self.group, residual_std)

    def forward(
        self, stream: Tensor, branch: Tensor | None, tokens: Tokens, steering: BlockSteering
    ) -> tuple[Tensor, Tensor]:
        stream, normal = self.attention_norm(stream, branch, tokens, steering.attention_offsets)
        branch = self.attention_output(self._drop_heads(self._attend(normal, tokens, steering), 0, tokens, steering))
        if steering.memory is not None:
            stream, normal = self.memory_norm(stream, branch, tokens, None)
            branch = self.memory_output(
                self._drop_heads(self._read(normal, tokens, steering.memory), 1, tokens, steering)
            )
        stream, normal = self.mlp_norm(stream, branch, tokens, steering.mlp_offsets)
        return stream, self.mlp_output(self.mlp_input(normal, tokens.packing.tokens, self.activation))

    def _attend(self, normal: Tensor, tokens: Tokens, steering: BlockSteering) -> Tensor:
        packing = tokens.packing
        qkv = self.qkv(normal, packing.tokens)
        if steering.queries is not None:
            qkv = steer_queries(qkv, F.embedding(packing.owners, steering.queries), steering.keep_queries)
        qkv = qkv.view(packing.tokens, 3, -1, self.head_width)
        if tokens.cache:
            return tokens.cache.attend(self.layer, qkv, packing, self.scale)
        return packed_attention(qkv, packing, self.scale, self.design.causal)

    def _read(self, normal: Tensor, tokens: Tokens, memory: Tensor) -> Tensor:
        kept = tokens.cache.kept if tokens.cache else {}
        if self not in kept:
            kept[self] = self.memory_kv(memory).unflatten(2, (2, -1, self.head_width))
        queries = self.memory_query(normal).unflatten(1, (-1, self.head_width))
        return memory_attention(queries, tokens.packing, kept[self], self.scale)

    def _drop_heads(self, mixed: Tensor, attention: int, tokens: Tokens, steering: BlockSteering) -> Tensor:
        if steering.kept_heads is None:
            return mixed
        factors = steering.kept_heads[tokens.packing.owners, attention, :, None].to(mixed.dtype)
        return (mixed.unflatten(1, (-1, self.head_width)) * factors).flatten(1)


class Stack(nn.Module):
    def __init__(self, shape: StackShape, execution: Execution, design: Design = AS_GPT2):
        super().__init__()
        self.execution, self.design = execution, design
        self.blocks = nn.ModuleList(Block(shape, layer, execution, design) for layer in range(shape.layers))
        self.final_norm = _norm(shape, execution, design)

    def forward(
        self, inputs: Tensor, packing: Packing, steering: Steering = UNSTEERED, cache: Cache | None = None
    ) -> Tensor:
        """(tokens, width) to the same, both whole on every rank."""
        group, offsets, queries = self.execution.group, steering.offsets, steering.queries
        tokens = Tokens(packing, packing.share(group), cache)
        for_norms = iter(() if offsets is None else offsets.unbind(1))
        for_heads = iter(() if queries is None else queries.chunk(group.size, dim=2)[group.rank].unbind(1))
        kept_heads = iter(() if steering.kept_heads is None else steering.kept_heads.unbind(1))
        stream, branch = share(inputs, group), None
        for block in self.blocks:
            if self.design.renews_positions:
                stream = stream + sinusoids(max(packing.lengths), stream.shape[1]).to(stream)[packing.positions]
            own = next(for_norms, None), next(for_norms, None), next(for_heads, None), steering.keep_queries
            arguments = stream, branch, tokens, BlockSteering(*own, steering.memory, next(kept_heads, None))
            if self.execution.recompute and torch.is_grad_enabled():
                stream, branch = checkpoint(block, *arguments, use_reentrant=False)
            else:
                stream, branch = block(*arguments)
        _, features = self.final_norm(stream, branch, tokens, next(for_norms, None))
        return unshare(features, packing.tokens, group)
