"""The paper's equations, written as a user would write them: transformers' GPT-2 on padded batches.

It is the benchmarks' peer and the tests' reference, so it shares nothing with megastyle but the weights.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import GPT2Config, GPT2LMHeadModel, GPT2Model

from megastyle.checkpoint.huggingface import config_from_shape, to_their_layout
from megastyle.data.sampler import Batch
from megastyle.models.critics import Discriminator, Summarizer
from megastyle.models.gpt2 import Gpt2
from megastyle.parallel.splits import whole_tensors
from megastyle.tasks.style_gan import StyleGanTask

PLAIN = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "bos_token_id": None, "eos_token_id": None}
Padded = tuple[Tensor, Tensor]


def pad(sequences: list, device: torch.device) -> Padded:
    rows = [torch.tensor(sequence.tolist()) for sequence in sequences]
    masks = [torch.ones_like(row) for row in rows]
    return pad_sequence(rows, batch_first=True).to(device), pad_sequence(masks, batch_first=True).to(device)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def as_transformers(ours: Gpt2) -> GPT2LMHeadModel:
    model = GPT2LMHeadModel(GPT2Config(**config_from_shape(ours.shape), **PLAIN, use_cache=False))
    missing, unexpected = model.load_state_dict(dict(to_their_layout(whole_tensors(ours))), strict=False)
    assert not unexpected and set(missing) <= {"lm_head.weight"}
    return model


def linear_like(ours: nn.Module) -> nn.Linear:
    layer = nn.Linear(*reversed(ours.weight.shape), bias=ours.bias is not None)
    layer.load_state_dict(ours.state_dict())
    return layer


class Standardize(nn.Module):
    def __init__(self, ours: nn.Module):
        super().__init__()
        self.register_buffer("mean", ours.mean.float().clone())
        self.register_buffer("std", ours.std.float().clone())

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.std


class Critic(nn.Module):
    """A small GPT-2 over features, pooled."""

    def __init__(self, ours: Summarizer):
        super().__init__()
        self.input = nn.Sequential(Standardize(ours.standardize), linear_like(ours.input))
        size = {"n_layer": ours.shape.layers, "n_embd": ours.shape.width, "n_head": ours.shape.heads}
        self.gpt2 = GPT2Model(GPT2Config(**size, **PLAIN, vocab_size=1, use_cache=False))
        weights = to_their_layout((f"stack.{name}", tensor) for name, tensor in whole_tensors(ours.stack))
        self.gpt2.load_state_dict(dict(weights), strict=False)
        self.gpt2.wte.requires_grad_(False)
        self.gpt2.wpe.requires_grad_(False).weight.zero_()  # The features carry their positions already.

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        return masked_mean(self.gpt2(inputs_embeds=self.input(features), attention_mask=mask)[0], mask)


class StyledNorm(nn.Module):
    """Equation 8."""

    def __init__(self, norm: nn.LayerNorm):
        super().__init__()
        self.weight, self.bias, self.eps = norm.weight, norm.bias, norm.eps
        self.offsets = torch.zeros(())

    def forward(self, hidden: Tensor) -> Tensor:
        gamma = self.weight * (1 + self.offsets[:, None, 0])
        beta = self.bias + self.weight * self.offsets[:, None, 1]
        return gamma * F.layer_norm(hidden, hidden.shape[-1:], eps=self.eps) + beta


class PaperGenerator(nn.Module):
    def __init__(self, task: StyleGanTask):
        super().__init__()
        ours, head = task.generator, task.generator.style_head
        self.decoder = as_transformers(ours.decoder).requires_grad_(ours.settings.train_decoder)
        self.encoder = GPT2Model(self.decoder.config).requires_grad_(ours.settings.train_encoder)
        self.encoder.load_state_dict(dict(to_their_layout(whole_tensors(ours.encoder))))
        first, second, third = map(linear_like, (head.hidden[0], head.hidden[2], head.output))
        self.mlp = nn.Sequential(Standardize(head.standardize), first, nn.GELU(), second, nn.GELU(), third)
        self.heads = linear_like(ours.injection.heads)
        trunk, self.injection = self.decoder.transformer, ours.settings.injection
        places = [(block, name) for block in trunk.h for name in ("ln_1", "ln_2")]
        places += [(trunk, "ln_f")] * ours.settings.adapt_final_norm
        self.norms = [StyledNorm(getattr(owner, name)) for owner, name in places if self.injection == "D"]
        for (owner, name), norm in zip(places, self.norms, strict=False):
            setattr(owner, name, norm)
        for layer, block in enumerate(trunk.h if self.injection.startswith("C") else ()):
            block.attn.c_attn.register_forward_hook(partial(self.styled_query, layer))

    def styled_query(self, layer: int, module: nn.Module, inputs: tuple, output: Tensor) -> Tensor:
        query, key, value = output.chunk(3, -1)
        styled = self.style.view(len(query), -1, 1, query.shape[-1])[:, layer]
        return torch.cat([styled + query * (self.injection == "C+"), key, value], -1)

    def features(self, text: Padded, reference: Padded) -> Tensor:
        code = masked_mean(self.mlp(self.encoder(reference[0], attention_mask=reference[1])[0]), reference[1])
        self.style = self.heads(code / code.shape[1] ** 0.5)
        for number, norm in enumerate(self.norms):
            norm.offsets = self.style.view(len(code), len(self.norms), 2, -1)[:, number]
        inputs, mask = self.decoder.transformer.wte(text[0]), text[1]
        if self.injection == "A":
            inputs = inputs + self.style[:, None]
        if self.injection == "B":
            inputs, mask = torch.cat([self.style[:, None], inputs], 1), F.pad(mask, (1, 0), value=1)
        return self.decoder.transformer(inputs_embeds=inputs, attention_mask=mask)[0][:, -text[0].shape[1] :]


class PaperGan(nn.Module):
    def __init__(self, task: StyleGanTask, discriminator: Discriminator | None = None):
        super().__init__()
        discriminator = discriminator or task.discriminator
        self.weights = task.settings
        self.teacher = as_transformers(task.teacher).requires_grad_(False)
        self.generator = PaperGenerator(task)
        self.comparator = Critic(task.comparator.summarize).requires_grad_(False)
        first, _, second = task.comparator.pair_head
        self.pair_head = nn.Sequential(linear_like(first), nn.GELU(), linear_like(second)).requires_grad_(False)
        self.discriminator = nn.ModuleList([Critic(discriminator.summarize), linear_like(discriminator.head)])

    @staticmethod
    def streams(batch: Batch) -> tuple[Padded, ...]:
        """p_i, its context, p_j and p_k."""
        rows, device = batch.paragraphs[: batch.rows], batch.tokens.device
        return (
            pad([row.tokens for row in rows], device),
            pad([row.tokens[: row.context] for row in rows], device),
            pad([batch.paragraphs[number].tokens for number in batch.same_style], device),
            pad([batch.paragraphs[number].tokens for number in batch.other_style], device),
        )

    def judge(self, features: Tensor, mask: Tensor) -> Tensor:
        return self.discriminator[1](self.discriminator[0](features, mask)).float()

    def generator_losses(self, p_i: Padded, context: Padded, p_j: Padded, p_k: Padded) -> tuple[dict, tuple]:
        predicted = p_i[1][:, 1:].bool()
        logits = self.generator.decoder.lm_head(self.generator.features(p_i, p_j)[:, :-1])
        log_f = logits.float().log_softmax(-1)
        with torch.no_grad():
            h = self.teacher(p_i[0], attention_mask=p_i[1]).logits[:, :-1].float().softmax(-1)
            real = self.teacher.transformer(p_k[0], attention_mask=p_k[1])[0]
        losses = {
            "lm": -log_f.gather(-1, p_i[0][:, 1:, None])[..., 0][predicted].mean(),  # Equation 4.
            "distill": -(h * log_f).sum(-1)[predicted].mean(),  # Equation 5.
        }
        fake = self.generator.features(context, p_k)
        first, second = self.comparator(real, p_k[1]), self.comparator(fake, context[1])
        alike = self.pair_head(torch.cat([first * second, (first - second) ** 2], 1)).float()
        losses["style"] = -F.logsigmoid(alike).mean()  # Equation 6.
        length = min(real.shape[1], fake.shape[1])
        mask = p_k[1][:, :length] * context[1][:, :length]
        losses["gan"] = -F.logsigmoid(self.judge(fake[:, :length], mask)).mean()
        weighted = [getattr(self.weights, f"{name}_weight") * losses[name] for name in losses]
        losses["total"] = sum(weighted)  # Equation 3.
        return losses, (real[:, :length], fake[:, :length].detach(), mask)

    def discriminator_loss(self, real: Tensor, fake: Tensor, mask: Tensor) -> Tensor:
        """Equation 7."""
        return -(F.logsigmoid(self.judge(real, mask)) + F.logsigmoid(-self.judge(fake, mask))).mean()
