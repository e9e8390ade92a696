"""Counts a GAN step's collectives on each layout: torchrun --nproc-per-node 2 -m benchmarks.collectives"""

import json
from collections import Counter
from types import SimpleNamespace

import torch
from torch import nn

from benchmarks.steps import RATE, random_batch
from megastyle.config.recipes import load_settings
from megastyle.models.critics import Comparator
from megastyle.models.gpt2 import Gpt2, Gpt2Shape
from megastyle.models.transformer import Execution
from megastyle.parallel.launcher import detect_launch
from megastyle.parallel.mesh import join_mesh, leave_mesh
from megastyle.tasks.style_gan import StyleGanTask
from megastyle.training.stepper import Stepper


def count(tensor: int, zero: int, layers: int) -> None:
    settings, mesh = load_settings("tiny", {"parallel.zero": zero}), join_mesh(detect_launch(), tensor)
    shape, execution = Gpt2Shape(layers=layers, width=32, heads=4, vocabulary=256, positions=64), Execution(mesh.tensor)
    styles = SimpleNamespace(styles=["a", "b"], style_numbers=lambda names: [0, 1])
    task = StyleGanTask(Gpt2(shape, execution), Comparator(32, settings.comparator, execution), settings, styles)
    nn.ModuleList(task.frozen).requires_grad_(False).to(mesh.device)
    stepper = Stepper(task, settings.parallel, torch.float32, mesh)
    for _ in range(3):  # ZeRO 3 learns the order of the weights first.
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            stepper.train([random_batch([40] * 4, 256)], [RATE] * 2)
    stepper.close()
    calls = Counter(
        event.name.removeprefix("c10d::").strip("_") for event in profile.events() if "c10d::" in event.name
    )
    if mesh.leads:
        print(json.dumps({"tensor": tensor, "zero": zero, "layers": layers, "total": calls.total(), **calls}))


if __name__ == "__main__":
    for layout in [(2, 1), (1, 1), (1, 2), (1, 3)]:
        for depth in (2, 3):
            count(*layout, depth)
    leave_mesh()
