"""SALSA-AAE as a user would write it: `nn.Transformer` on padded batches. It is a peer and the tests' reference."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from benchmarks.peer import linear_like, pad
from megastyle.data.sampler import Batch
from megastyle.models.transformer import Block, Stack
from megastyle.tasks.sentences import AaeTask


def _copy_attention(theirs: nn.MultiheadAttention, inputs: list[nn.Module], output: nn.Module) -> None:
    own = {f"in_proj_{name}": torch.cat([getattr(each, name) for each in inputs]) for name in ("weight", "bias")}
    theirs.load_state_dict(own | {"out_proj.weight": output.weight, "out_proj.bias": output.bias})


def _copy_block(theirs: nn.Module, ours: Block) -> None:
    _copy_attention(theirs.self_attn, [ours.qkv], ours.attention_output)
    norms = [ours.attention_norm, ours.mlp_norm]
    if ours.design.reads_memory:
        _copy_attention(theirs.multihead_attn, [ours.memory_query, ours.memory_kv], ours.memory_output)
        norms.insert(1, ours.memory_norm)
    for number, norm in enumerate(norms, start=1):
        getattr(theirs, f"norm{number}").load_state_dict(norm.state_dict())
    theirs.linear1, theirs.linear2 = _linear(ours.mlp_input), _linear(ours.mlp_output)


def _copy_stack(theirs: nn.Module, ours: Stack) -> None:
    for layer, block in zip(theirs.layers, ours.blocks, strict=True):
        _copy_block(layer, block)
    theirs.norm.load_state_dict(ours.final_norm.state_dict())


def _linear(ours: nn.Module) -> nn.Linear:
    layer = nn.Linear(*reversed(ours.weight.shape))
    layer.load_state_dict({"weight": ours.weight, "bias": ours.bias})
    return layer


class Discriminator(nn.Module):
    def __init__(self, task: AaeTask):
        super().__init__()
        ours, size = task.discriminator, task.discriminator.shape
        self.input, self.output = spectral_norm(_linear(ours.input)), spectral_norm(_linear(ours.output))
        self.layers = nn.ModuleList()
        for block in ours.stack.blocks:
            self.layers.append(layer := nn.TransformerEncoderLayer(size.width, size.heads, dropout=0, batch_first=True))
            layer.norm1 = layer.norm2 = nn.Identity()
            _copy_block(layer, block)
            spectral_norm(layer.self_attn, "in_proj_weight")
            for linear in (layer.self_attn.out_proj, layer.linear1, layer.linear2):
                spectral_norm(linear)
        angles = torch.arange(task.settings.code_steps)[:, None] / 10_000 ** (
            torch.arange(0, size.width, 2) / size.width
        )
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], 2).flatten(1))

    def forward(self, codes: Tensor) -> Tensor:
        hidden = self.input(codes * codes[0].numel() ** 0.5)
        for layer in self.layers:
            hidden = layer(hidden + self.positions)
        return self.output(hidden).float().mean((1, 2))


class Autoencoder(nn.Module):
    def __init__(self, task: AaeTask):
        super().__init__()
        ours, shape = task.autoencoder, task.shape
        self.end, self.steps, trunks = ours.end, task.settings.code_steps, (ours.encoder, ours.decoder.trunk)
        sizes = shape.width, shape.heads, shape.layers, shape.layers, shape.hidden
        self.transformer = nn.Transformer(*sizes, dropout=0, batch_first=True, norm_first=True)
        _copy_stack(self.transformer.encoder, ours.encoder.stack)
        _copy_stack(self.transformer.decoder, ours.decoder.trunk.stack)
        self.words = nn.Parameter(ours.decoder.output.weight[: shape.vocabulary].detach().clone())
        self.places = nn.ParameterList(each.position_embedding.detach().clone() for each in trunks)
        self.to_code, self.from_code = linear_like(ours.to_code), linear_like(ours.from_code)
        self.step_embedding = nn.Parameter(ours.step_embedding.detach().clone())

    def padded(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return pad([torch.tensor([*row.tokens.tolist(), self.end]) for row in batch.paragraphs], batch.tokens.device)

    def forward(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The mean over sentences of their summed losses, and their codes."""
        places = torch.arange(ids.shape[1], device=ids.device)
        embedded = F.embedding(ids, self.words) + self.places[0][places]
        features = self.transformer.encoder(embedded, src_key_padding_mask=mask == 0)
        edges = (mask.sum(1, keepdim=True) * torch.arange(self.steps + 1, device=ids.device) // self.steps)[..., None]
        shares = ((edges[:, :-1] <= places) & (places < edges[:, 1:])).float()
        codes = self.to_code(shares @ features / shares.sum(2, keepdim=True)).float()
        codes = codes / codes.norm(dim=(1, 2), keepdim=True)

        memory = self.from_code(codes * codes[0].numel() ** 0.5) + self.step_embedding
        embedded = F.embedding(F.pad(ids[:, :-1], (1, 0), value=self.end), self.words) + self.places[1][places]
        later = nn.Transformer.generate_square_subsequent_mask(len(places), ids.device)
        logits = self.transformer.decoder(embedded, memory, later, tgt_is_causal=True) @ self.words.T
        targets = ids.masked_fill(mask == 0, -100).flatten()
        return F.cross_entropy(logits.flatten(0, 1).float(), targets, reduction="sum") / len(ids), codes


def discriminator_loss(discriminator: Discriminator, drawn: Tensor, encoded: Tensor) -> Tensor:
    on_drawn, on_encoded = discriminator(torch.cat([drawn, encoded])).chunk(2)
    return -(F.logsigmoid(on_drawn) + F.logsigmoid(-on_encoded)).mean()
