"""`train --dry-run` against what a step really holds and computes."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import megastyle
from megastyle.config.recipes import RECIPES, load_settings
from megastyle.data.sampler import PairSampler
from megastyle.models.critics import Comparator
from megastyle.models.gpt2 import Gpt2
from megastyle.parallel.mesh import ALONE, Mesh
from megastyle.pipeline.dry_run import estimate
from megastyle.pipeline.planning import plan_job
from megastyle.tasks.style_gan import StyleGanTask
from tests.helpers import BRIEF, DEVICE, cli, metrics, saved_tensors

WIDE = BRIEF | {"model.gpt2.width": 128, "model.gpt2.layers": 4}


@pytest.mark.parametrize("trained", [True, False])
def test_flops_and_activations_are_those_of_a_real_step(corpus, trained):
    settings = load_settings("tiny", WIDE | {"model.train_decoder": trained, "model.train_encoder": trained})
    job = plan_job(settings, corpus, Mesh(), None)
    teacher = Gpt2(job.shape, job.execution(ALONE))
    task = StyleGanTask(teacher, Comparator(128, settings.comparator, teacher.execution), settings, corpus)
    torch.nn.ModuleList(task.frozen).requires_grad_(False)
    networks = torch.nn.ModuleList([*task.frozen, *(phase.network for phase in task.phases)])
    weights = {parameter.untyped_storage().data_ptr() for parameter in networks.parameters()}
    batch = PairSampler(corpus, "train", settings.data, 8, [0]).batch(0, range(8), torch.device("cpu"))
    kept = {}

    def keep(tensor):
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            kept[storage.data_ptr()] = storage
        return tensor

    def step():
        notes = {}
        for phase in task.phases:
            sum(value for value, _ in phase.losses(batch, notes).minimize).backward()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        step()
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        step()
    assert task.cost(batch).flops == pytest.approx(counter.get_total_flops(), rel=0.05)
    assert 4 * task.cost(batch).activations == pytest.approx(sum(each.nbytes() for each in kept.values()), rel=0.2)


def test_parameters_and_optimizer_memory_are_those_of_a_real_run(corpus, tmp_path):
    run = megastyle.train("tiny", corpus.folder, tmp_path / "run", WIDE)
    job = plan_job(load_settings("tiny", WIDE), corpus, Mesh(), None)
    for stage in ("teacher", "comparator", "gan"):
        planned = estimate(job, stage, 1, DEVICE)
        assert planned.memory["optimizer"] == pytest.approx(metrics(run, stage)[-1]["optimizer_bytes"], rel=0.01)
        stored = [tensor for name, tensor in saved_tensors(run, stage).items() if "exp_avg" not in name]
        assert planned.trained_parameters == pytest.approx(sum(tensor.numel() for tensor in stored), rel=0.05)


def test_the_papers_recipe_has_the_papers_size(capsys):
    printed = cli(capsys, "train", "paper-21style", "--dry-run", "--ranks", 8)
    width, vocabulary = 768, 50304
    assert f"{16 * (12 * width**2 + 13 * width) + (vocabulary + 512 + 2) * width:,}" in printed


@pytest.mark.parametrize("recipe", sorted(path.stem for path in RECIPES.glob("*.yaml")))
def test_every_shipped_recipe_is_valid(recipe):
    assert load_settings(recipe) != load_settings(recipe, {"train.seed": 1})
