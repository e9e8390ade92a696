"""Trains several runs on one set of ranks, which start once. Takes a corpus and [[run, settings, recipe], ...]."""

import gc
import json
import sys
from pathlib import Path

import torch

import megastyle
from megastyle.parallel.mesh import leave_mesh
from megastyle.parallel.splits import WHOLE, named_tensors
from megastyle.tasks.style_gan import StyleGanTask
from megastyle.training.engine import Engine

close, losses = Engine.close, StyleGanTask.generator_losses


def check_replicas_then_close(engine):
    for name, tensor, split in named_tensors(engine.network):
        if split is WHOLE and tensor.numel():
            copies = engine.mesh.world.gather(tensor.detach()[None])
            assert (copies == copies[0]).all(), f"{name} differs between ranks"
    close(engine)


def spoil_the_second_loss_of_rank_1():
    calls = iter(range(1, 1000))

    def spoiled(task, batch, notes):
        found = losses(task, batch, notes)
        if next(calls) == 2 and torch.distributed.get_rank() == 1:
            # Infinite, though its gradient is finite.
            found.minimize[0] = found.minimize[0]._replace(value=found.minimize[0].value + torch.inf)
        return found

    return spoiled


gc.freeze()  # Each stage ends with a collection, which would walk through all of torch again.
Engine.close = check_replicas_then_close
for out, settings, *recipe in json.loads(sys.argv[2]):
    StyleGanTask.generator_losses = spoil_the_second_loss_of_rank_1() if "spoiled" in Path(out).name else losses
    megastyle.train(recipe[0] if recipe else "tiny", sys.argv[1], out, settings)
leave_mesh()
