"""Each loss, its gradients and whole steps, against the transcription of the paper in benchmarks/peer.py."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from benchmarks.peer import PaperGan, as_transformers, pad
from megastyle.checkpoint.huggingface import to_their_layout
from megastyle.config.recipes import load_settings
from megastyle.data.sampler import PairSampler
from megastyle.kernels.packing import Packing
from megastyle.models.critics import Comparator, Discriminator
from megastyle.models.generator import Generator
from megastyle.models.gpt2 import Gpt2, Gpt2Shape
from megastyle.models.transformer import Execution
from megastyle.parallel.launcher import Launch
from megastyle.parallel.mesh import join_mesh
from megastyle.parallel.splits import named_tensors
from megastyle.tasks.comparator import ComparatorTask
from megastyle.tasks.language_model import LanguageModelTask
from megastyle.tasks.style_gan import StyleGanTask
from megastyle.training.stepper import Stepper
from tests.helpers import DEVICE, randomize

SHAPE = Gpt2Shape(layers=2, width=32, heads=4, vocabulary=421, positions=64)
WEIGHTS = {f"generator.{name}_weight": weight for name, weight in [("distill", 0.7), ("style", 0.4), ("gan", 0.3)]}
FROZEN = {"model.train_decoder": False, "model.train_encoder": False, "model.adapt_final_norm": True}


def draw(corpus, rows=range(8), step=0):
    data = load_settings("tiny", {"data.max_tokens": 40, "data.context_tokens": 24}).data
    return PairSampler(corpus, "train", data, 8, [0]).batch(step, rows, DEVICE)


def new_teacher():
    torch.manual_seed(0)
    teacher = Gpt2(SHAPE, Execution())
    randomize(teacher)
    return teacher.to(DEVICE)


def gan_task(corpus, overrides):
    settings, teacher = load_settings("tiny", overrides), new_teacher()
    task = StyleGanTask(teacher, Comparator(32, settings.comparator, Execution()), settings, corpus)
    networks = [task.comparator, *(phase.network for phase in task.phases)]
    randomize(*networks, std=0.1)
    torch.nn.ModuleList(networks).to(DEVICE)
    with torch.no_grad():
        task.calibrate(draw(corpus))
    torch.nn.ModuleList(task.frozen).requires_grad_(False)
    return task


def mean(sums, batch):
    counts = {"rows": batch.rows, "tokens": sum(len(row.tokens) - 1 for row in batch.paragraphs[: batch.rows])}
    return sum(value / counts[unit] for value, unit in sums)


def assert_same_gradients(ours, theirs):
    """`theirs` is built by putting our gradients where our weights go, so names and layouts match by construction."""
    compared = [(name, p.grad, theirs[name]) for name, p in ours.named_parameters() if p.requires_grad]
    assert compared
    for name, wanted, found in compared:
        assert_close(
            found.to(DEVICE), torch.zeros_like(found) if wanted is None else wanted, atol=2e-5, rtol=1e-4, msg=name
        )


def gradients_as_weights(*networks):
    for parameter in torch.nn.ModuleList(networks).parameters():
        if parameter.requires_grad:
            parameter.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad


@pytest.mark.parametrize(
    ("overrides", "rows"),
    [
        (WEIGHTS, range(8)),
        (WEIGHTS, range(3, 6)),
        (WEIGHTS | FROZEN, range(8)),
        *[(dict.fromkeys(WEIGHTS, 0.0) | {only: 1.0}, range(4)) for only in WEIGHTS],
        (dict.fromkeys(WEIGHTS, 0.0), range(4)),
        (WEIGHTS | {"generator.lm_weight": 0.0}, range(4)),
        *[(WEIGHTS | {"model.injection": injection}, range(4)) for injection in ("A", "B", "C", "C+")],
    ],
    ids=["all", "lacking references", "frozen", "distill", "style", "gan", "lm", "no lm", "A", "B", "C", "C+"],
)
def test_gan_losses_and_gradients_are_the_papers(corpus, overrides, rows):
    task, batch, notes = gan_task(corpus, overrides), draw(corpus, rows), {}
    # The peer works out every loss, so it needs a discriminator even where the task has none.
    discriminator = task.discriminator or Discriminator(32, load_settings("tiny").discriminator, Execution())
    paper = PaperGan(task, discriminator).to(DEVICE)
    paper.discriminator.requires_grad_(False)
    wanted, judged = paper.generator_losses(*paper.streams(batch))
    wanted.pop("total").backward()
    for layer in (
        paper.discriminator[0].input,
        paper.discriminator[0].gpt2.h,
        paper.discriminator[0].gpt2.ln_f,
        paper.discriminator[1],
    ):
        layer.requires_grad_(True)
    wanted["discriminator"] = paper.discriminator_loss(*judged)
    wanted["discriminator"].backward()

    report = {}
    for phase in task.phases:
        discriminator.requires_grad_(phase.name == "discriminator")
        losses = phase.losses(batch, notes)
        mean(losses.minimize, batch).backward()
        report |= {name.removeprefix("loss/"): mean([value], batch) for name, value in losses.report.items()}
    for name, weight in [("distill", "distill"), ("gan", "gan"), ("discriminator", "gan")]:
        if not getattr(task.settings, f"{weight}_weight"):
            del wanted[name]
    assert_close(report, wanted, atol=1e-5, rtol=1e-5)

    gradients_as_weights(*(phase.network for phase in task.phases))
    found = PaperGan(task, discriminator)
    assert_same_gradients(paper.generator, dict(found.generator.named_parameters()))
    if task.discriminator:
        assert_same_gradients(paper.discriminator, dict(found.discriminator.named_parameters()))


@pytest.mark.parametrize("zero", [1, 2, 3])
def test_steps_of_two_engines_are_those_of_plain_adamw(corpus, zero):
    task = gan_task(corpus, WEIGHTS | {"generator.optimizer.weight_decay": 0.1})
    paper = PaperGan(task).to(DEVICE)
    networks = paper.generator, paper.discriminator
    optimizers = [
        torch.optim.AdamW(
            [
                {
                    "params": [p for p in network.parameters() if p.dim() > 1],
                    "weight_decay": phase.optimizer.weight_decay,
                },
                {"params": [p for p in network.parameters() if p.dim() < 2], "weight_decay": 0},
            ],
            lr=3e-3,
        )
        for network, phase in zip(networks, task.phases, strict=True)
    ]
    parallel = load_settings("tiny", {"parallel.zero": zero}).parallel
    stepper = Stepper(task, parallel, torch.float32, join_mesh(Launch(), 1))
    for step in range(4):
        losses, judged = paper.generator_losses(*paper.streams(draw(corpus, step=step)))
        losses["discriminator"] = paper.discriminator_loss(*judged)
        wanted_norms = []
        for network, optimizer, loss in zip(
            networks, optimizers, (losses.pop("total"), losses["discriminator"]), strict=True
        ):
            optimizer.zero_grad()
            loss.backward()
            wanted_norms.append(float(torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)))
            optimizer.step()

        terms, norms = stepper.train([draw(corpus, rows, step) for rows in (range(3), range(3, 8))], [3e-3, 3e-3])
        assert stepper.total(terms) == pytest.approx({f"loss/{k}": v.item() for k, v in losses.items()}, abs=1e-4)
        assert list(norms.values()) == pytest.approx(wanted_norms, rel=1e-3)
    stepper.close()


def test_teacher_loss_and_gradients_are_transformers(corpus):
    teacher, batch = new_teacher(), draw(corpus, range(1, 7))
    theirs = as_transformers(teacher).to(DEVICE)
    ids, mask = pad([row.tokens for row in batch.paragraphs[: batch.rows]], DEVICE)
    wanted = theirs(ids, attention_mask=mask, labels=ids.masked_fill(mask == 0, -100)).loss
    wanted.backward()
    loss = mean(LanguageModelTask(teacher, load_settings("tiny")).losses(batch, {}).minimize, batch)
    loss.backward()
    assert_close(loss, wanted)
    gradients = ((name, split.merge(tensor.grad)) for name, tensor, split in named_tensors(teacher))
    assert_same_gradients(theirs, dict(to_their_layout(gradients)))


def test_comparator_loss_is_binary_cross_entropy_on_balanced_pairs(corpus):
    task, batch = ComparatorTask(new_teacher(), load_settings("tiny"), 5), draw(corpus, range(1, 7))
    randomize(task.comparator.to(DEVICE))

    def summary(number):
        ids, packing = Packing.pack([batch.paragraphs[number].tokens], DEVICE)
        return task.comparator.summarize(task.teacher.trunk(ids, packing), packing)

    pairs = [*enumerate(batch.same_style), *enumerate(batch.other_style)]
    logits = torch.cat([task.comparator.same_style(summary(second), summary(first)) for first, second in pairs])
    labels = logits.new_tensor([batch.paragraphs[a].style == batch.paragraphs[b].style for a, b in pairs])
    losses = task.losses(batch, {})
    assert labels.mean() == 0.5
    assert_close(mean(losses.minimize, batch), F.binary_cross_entropy_with_logits(logits, labels))
    assert_close(mean([losses.report["accuracy"]], batch), ((logits > 0) == labels).float().mean())


@pytest.mark.parametrize("injection", ["A", "C+", "D"])
def test_the_generator_starts_as_the_teacher(corpus, injection):
    teacher, batch = new_teacher(), draw(corpus)
    generator = Generator(teacher, load_settings("tiny", {"model.injection": injection}).model, corpus.styles)
    generator.trained_parts().to(DEVICE)
    steering = generator.injection(generator.encode(batch.tokens, batch.packing))
    features = generator.decoder.trunk(batch.tokens, batch.packing, steering)
    assert torch.equal(features, teacher.trunk(batch.tokens, batch.packing))


def test_swapped_contexts_come_from_the_other_style_and_carry_no_loss(corpus):
    task, batch = gan_task(corpus, {"generator.swap_contexts": 0.5}), draw(corpus)
    paper, losses = PaperGan(task).to(DEVICE), []
    for row, same, other in zip(batch.paragraphs, batch.same_style, batch.other_style, strict=True):
        opening = batch.paragraphs[other].tokens[: min(row.context, len(row.tokens) - 2) if row.luck > 0.5 else 0]
        text = pad([np.concatenate([opening, row.tokens[len(opening) :]])], DEVICE)
        features = paper.generator.features(text, pad([batch.paragraphs[same].tokens], DEVICE))
        logits = paper.generator.decoder.lm_head(features)[0, len(opening) : -1]
        losses += F.cross_entropy(logits, text[0][0, len(opening) + 1 :], reduction="none")
    assert len(losses) == task.counts(batch)["tokens"] < batch.own.tokens - batch.rows
    assert_close(task.generator_losses(batch, {}).report["loss/lm"].value, sum(losses))


def test_a_rollout_judges_a_sampled_continuation(corpus, monkeypatch):
    task, batch, notes, written = gan_task(corpus, {"generator.rollout_tokens": 9}), draw(corpus), {}, []
    write = task._write
    monkeypatch.setattr(task, "_write", lambda *arguments: written.extend(write(*arguments)) or written)
    style = task.generator_losses(batch, notes).report["loss/style"].value
    assert style.requires_grad
    paper, wanted, fakes, reals = PaperGan(task).to(DEVICE), 0, [], []
    for row, new, other in zip(batch.paragraphs, written, batch.other_style, strict=True):
        reference = pad([batch.paragraphs[other].tokens], DEVICE)
        fake = paper.generator.features(pad([np.array([*row.tokens[: row.context], *new])], DEVICE), reference)[:, -9:]
        real = paper.teacher.transformer(reference[0])[0]
        first, second = paper.comparator(real, reference[1]), paper.comparator(fake, fake.new_ones(1, 9))
        wanted -= F.logsigmoid(paper.pair_head(torch.cat([first * second, (first - second) ** 2], 1))).sum()
        reals.append(real[0, : row.context + 9][-9:])
        fakes.append(fake[0, : len(reals[-1])])
    assert_close(style, wanted)
    assert_close(notes["judged"][:2], (torch.cat(reals), torch.cat(fakes)), atol=1e-4, rtol=0)


@torch.no_grad()
def test_the_codes_gain_is_the_loss_of_a_wrong_code_less_that_of_the_right_one(corpus):
    task, batch = gan_task(corpus, {}), draw(corpus)
    paper = PaperGan(task).to(DEVICE)
    p_i, context, p_j, p_k = paper.streams(batch)
    right, wrong = (paper.generator_losses(p_i, context, reference, p_k)[0]["lm"] for reference in (p_j, p_k))
    assert abs(wrong - right) > 1e-4
    assert_close(mean([task.generator_losses(batch, {}).report["code_gain"]], batch), wrong - right)
