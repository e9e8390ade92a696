"""What a job would cost, worked out on networks that have shapes but no numbers."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from rich.console import Console
from rich.table import Column, Table
from torch import nn

from megastyle.checkpoint.run import GAN, TEACHER
from megastyle.config.settings import Settings
from megastyle.data.corpus import Corpus
from megastyle.data.sampler import Batch, PairSampler, divide_batch
from megastyle.demo.corpus import demo_corpus
from megastyle.errors import UsageError
from megastyle.hardware import compute_dtype, default_device
from megastyle.kernels.text_loss import CHUNK_TOKENS
from megastyle.models.gpt2 import Gpt2
from megastyle.parallel.launcher import detect_launch
from megastyle.parallel.mesh import ALONE, Group, Mesh, check_ranks
from megastyle.pipeline.job import Job
from megastyle.pipeline.planning import plan_job
from megastyle.training.task import Cost, Task

_SAMPLED_STEPS = 8
_HOST = torch.device("cpu")


@dataclass(frozen=True)
class Estimate:
    trained_parameters: int
    frozen_parameters: int
    flops: float
    """Of one step, over all ranks."""
    memory: dict[str, float]
    """Bytes on one rank."""


def estimate(job: Job, stage: str, ranks: int, device: torch.device, full_length: bool = False) -> Estimate:
    settings = job.settings
    tensor, zero = settings.parallel.tensor, settings.parallel.zero
    data, size = ranks // tensor, _dtype(settings, device).itemsize
    whole = _empty_task(job, stage, ALONE)
    trained, frozen = _count_parameters(_empty_task(job, stage, Group(tensor)))

    sampler = PairSampler(job.corpus, "train", settings.data, job.batch_size(stage), [settings.train.seed])
    parts = divide_batch(job.batch_size(stage), settings.train.micro_batch_size, Group(data))
    steps = [[sampler.batch(step, rows, _HOST) for rows in parts] for step in range(_SAMPLED_STEPS)]
    costs = [[whole.cost(_lengthened(batch, job) if full_length else batch) for batch in step] for step in steps]
    largest = max((cost for step in costs for cost in step), key=lambda cost: cost.activations)
    memory = {
        "weights": size * (frozen + trained / (data if zero == 3 else 1)),
        # ZeRO also gathers its share of them into one fp32 tensor for the update.
        "gradients": size * trained / (data if zero >= 2 else 1) + 4 * trained / data,
        "optimizer": 0 if settings.parallel.offload_optimizer else 12 * trained / data,
        "activations": (size * largest.activations + _text_loss_bytes(job, stage, largest, size, device)) / tensor,
    }
    return Estimate(*_count_parameters(whole), data * mean(sum(cost.flops for cost in step) for step in costs), memory)


def print_plan(settings: Settings, corpus_folder: Path | None, ranks: int | None, device_type: str | None) -> None:
    device = torch.device(device_type) if device_type else default_device()
    ranks = detect_launch().world_size if ranks is None else ranks
    if ranks < 1:
        raise UsageError(f"--ranks is {ranks}; it must be 1 or more.")
    check_ranks(ranks, settings.parallel.tensor)
    mesh = Mesh(data=Group(ranks // settings.parallel.tensor))
    with ExitStack() as held:
        job = plan_job(settings, Corpus(corpus_folder or held.enter_context(demo_corpus())), mesh, None)
        stages = [stage for stage in job.stages if job.steps(stage) and not job.shared_from(stage)]
        estimates = [estimate(job, stage, ranks, device, full_length=corpus_folder is None) for stage in stages]
    if not stages:
        raise UsageError("These settings leave no stage to train. Raise train.steps.")
    table = Table("", *(Column(stage, justify="right") for stage in stages), box=None)
    table.add_row("trained parameters", *(f"{each.trained_parameters:,}" for each in estimates))
    table.add_row("frozen parameters", *(f"{each.frozen_parameters:,}" for each in estimates))
    for part in estimates[0].memory:
        table.add_row(f"GB of {part}", *(f"{each.memory[part] / 1e9:.3f}" for each in estimates))
    table.add_row("GB of memory for each rank", *(f"{sum(each.memory.values()) / 1e9:.3f}" for each in estimates))
    table.add_row("FLOPs for each step", *(f"{each.flops:.3g}" for each in estimates))
    table.add_row("steps", *(f"{job.steps(stage):,}" for stage in stages))
    Console().print(table)
    tensor, dtype = settings.parallel.tensor, _dtype(settings, device)
    texts = "this corpus" if corpus_folder else "GPT-2's tokenizer and paragraphs of full length (there is no --corpus)"
    print(
        f"Calculated for {device.type}, tensor {tensor} x data {ranks // tensor}, ZeRO {settings.parallel.zero}, "
        f"{str(dtype).removeprefix('torch.')} and {texts}. The runtime's own memory comes on top."
    )


def _text_loss_bytes(job: Job, stage: str, cost: Cost, size: int, device: torch.device) -> float:
    if not cost.logit_tokens:
        return 0
    models = 2 if stage == GAN and TEACHER in job.stages and job.settings.generator.distill_weight else 1
    # For each model a chunk of logits, and in bf16 the centred matrix.
    chunk = min(cost.logit_tokens, CHUNK_TOKENS[device.type]) * size
    centred = job.shape.width * size * (size < 4)
    gradient = 4 * job.shape.width * (stage == TEACHER or job.settings.model.train_decoder)
    return job.shape.vocabulary * (models * (chunk + centred) + gradient)


def _dtype(settings: Settings, device: torch.device) -> torch.dtype:
    """The GPUs planned for may not be here to ask."""
    if device.type == "cuda":
        return torch.float32 if settings.train.precision == "fp32" else torch.bfloat16
    return compute_dtype(settings.train.precision, device)


def _empty_task(job: Job, stage: str, group: Group) -> Task:
    with torch.device("meta"):
        return job.task(stage, group, lambda: Gpt2(job.shape, job.execution(group)))


def _count_parameters(task: Task) -> tuple[int, int]:
    trained, frozen = nn.ModuleList(phase.network for phase in task.phases), nn.ModuleList(task.frozen)
    return sum(p.numel() for p in trained.parameters()), sum(p.numel() for p in frozen.parameters())


def _lengthened(batch: Batch, job: Job) -> Batch:
    length = min(job.settings.data.max_tokens, job.shape.positions)
    context = min(job.settings.data.context_tokens, length - 1)
    paragraphs = [replace(each, tokens=np.zeros(length), context=context) for each in batch.paragraphs]
    return Batch.pack(paragraphs, batch.same_style, batch.other_style, _HOST)
