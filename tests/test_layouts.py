"""Every parallel layout computes what one process does."""

import json
import shutil
import sys

import pytest
import torch

import megastyle
from tests.helpers import BRIEF, FP32, assert_identical, assert_same_curves, execute, metrics, saved_tensors, torchrun

# Every loss weighs enough to show in the gradient norms, and every optional one is on.
BASE = FP32 | {
    "generator.style_weight": 0.5,
    "generator.gan_weight": 0.5,
    "generator.label_weight": 0.5,
    "generator.code_dropout": 0.2,
    "generator.swap_contexts": 0.4,
    "comparator.label_weight": 0.5,
    "model.adapt_final_norm": True,
    "model.lexicon": True,
    "train.batch_size": 16,
    "train.checkpoint_every": 5,
}
FROZEN = {"model.train_decoder": False, "model.train_encoder": False}
MESHES = {"dp2": (2, 1), "tp2": (2, 2), "tp2dp2": (4, 2)}
SWEEP = {
    f"{mesh}-zero{zero}-micro{micro}": (
        ranks,
        {"parallel.tensor": tensor, "parallel.zero": zero, "train.micro_batch_size": micro},
    )
    for mesh, (ranks, tensor) in MESHES.items()
    for zero in (1, 2, 3)
    for micro in (None, 4)
}
TP2, RECOMPUTE, OFFLOAD = (
    {"parallel.tensor": 2},
    {"parallel.activation_checkpointing": True},
    {"parallel.offload_optimizer": True},
)
SWEEP |= {
    "tp4-recompute": (4, RECOMPUTE | {"parallel.tensor": 4}),
    "dp4-broken-groups": (4, {"parallel.zero": 2, "train.micro_batch_size": 3}),
    "recompute-zero3": (2, RECOMPUTE | {"parallel.zero": 3}),
    **{
        f"offload-zero{zero}": (2, OFFLOAD | {"parallel.zero": zero, "train.micro_batch_size": 4}) for zero in (1, 2, 3)
    },
}
VARIANTS = {f"model-{injection}": {"model.injection": injection} for injection in ("A", "B", "C", "C+")}
VARIANTS["model-B"] |= {"generator.rollout_tokens": 3}
VARIANTS["label"] = {"model.injection": "B", "model.code_from": "label", "generator.gan_weight": 0}
DROPOUT = BRIEF | {"model.dropout": 0.2}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, corpus):
    """Trains every run of this module, with one launch for each number of ranks."""
    folder = tmp_path_factory.mktemp("layouts")
    half, zero3, bf16 = {"train.steps": 5}, TP2 | {"parallel.zero": 3}, {"train.precision": "bf16"}
    jobs = {ranks: [(name, own) for name, (count, own) in SWEEP.items() if count == ranks] for ranks in (1, 2, 4)}
    jobs[1] += [("one", {}), ("one-brief", BRIEF), ("one-frozen", BRIEF | FROZEN), ("one-then-four", half)]
    jobs[2] += [(f"spoiled-zero{zero}", BRIEF | {"parallel.zero": zero}) for zero in (1, 2, 3)]
    jobs[2] += [("spoiled-bf16", BRIEF | TP2 | bf16), ("bf16", BRIEF | TP2 | bf16)]
    jobs[4] += [("frozen", BRIEF | zero3 | FROZEN), ("one-then-four", zero3), ("four-then-one", TP2 | half)]
    jobs[4] += [("dropout", TP2 | DROPOUT), ("dropout-zero3", zero3 | DROPOUT)]
    jobs[4] += [("dropout-resumed", zero3 | DROPOUT | {"train.steps": 2}), ("dropout-resumed", zero3 | DROPOUT)]
    shared = dict.fromkeys(["teacher.run", "comparator.run"], str(folder / "one")) | {"train.steps": 3}
    jobs[1] += [(f"one-{name}", shared | own) for name, own in VARIANTS.items()]
    jobs[4] += [(name, shared | own | (zero3 if "B" in own.values() else TP2)) for name, own in VARIANTS.items()]
    for ranks, own in [*jobs.items(), (1, [("four-then-one", {})])]:
        listed = json.dumps([(str(folder / name), BASE | settings) for name, settings in own])
        execute(*torchrun(ranks), "-m", "tests.programs.train_many", corpus.folder, listed)
    return folder


@pytest.mark.parametrize("name", SWEEP)
def test_losses_and_gradient_norms_match_one_process(runs, name):
    assert_same_curves(runs / name, runs / "one")
    (ranks, settings), last = SWEEP[name], metrics(runs / name)[-1]
    layout = ranks, settings.get("parallel.tensor", 1), settings.get("parallel.zero", 1)
    assert (last["world_size"], last["tensor_size"], last["zero_stage"]) == layout


@pytest.mark.parametrize("name", VARIANTS)
def test_every_injection_matches_too(runs, name):
    assert_same_curves(runs / name, runs / f"one-{name}")


def test_a_frozen_decoder_matches_too(runs):
    assert_same_curves(runs / "frozen", runs / "one-frozen")


def test_bf16_follows_fp32(runs):
    for line, wanted in zip(metrics(runs / "bf16"), metrics(runs / "one-brief"), strict=True):
        for name in {"loss/lm", "loss/distill", "loss/comparator", "grad_norm/teacher"} & wanted.keys():
            assert line[name] == pytest.approx(wanted[name], rel=0.03)


@pytest.mark.parametrize("name", ["one-then-four", "four-then-one"])
def test_a_checkpoint_continues_on_another_layout(runs, name):
    assert_same_curves(runs / name, runs / "one")
    assert {(line["started_at"], line["world_size"]) for line in metrics(runs / name, "gan")} in (
        {(0, 1), (5, 4)},
        {(0, 4), (5, 1)},
    )


def test_replicated_weights_stay_identical_under_dropout(runs):
    # train_many compares the ranks' copies as each stage ends. Here, that dropout was really on.
    assert abs(metrics(runs / "dropout")[0]["loss/lm"] - metrics(runs / "one")[0]["loss/lm"]) > 1e-4


def test_resuming_is_exact_on_four_ranks_with_dropout(runs):
    assert_identical(runs / "dropout-resumed", runs / "dropout-zero3")


@pytest.mark.parametrize("name", ["zero1", "zero2", "zero3", "bf16"])
def test_one_ranks_infinite_loss_skips_the_step_on_all(runs, name):
    norms = [line["grad_norm/generator"] for line in metrics(runs / f"spoiled-{name}", "gan")]
    assert [step for step, norm in enumerate(norms, 1) if norm is None] == [2]
    assert all(tensor.isfinite().all() for tensor in saved_tensors(runs / f"spoiled-{name}").values())


@pytest.mark.parametrize("zero", [1, 2, 3])
def test_optimizer_memory_is_divided_among_data_ranks(runs, zero):
    def held(name):
        return metrics(runs / name)[-1]["optimizer_bytes"]

    assert held(f"dp2-zero{zero}-microNone") == pytest.approx(held("one") / 2, rel=0.01)
    assert held(f"tp2dp2-zero{zero}-microNone") == pytest.approx(held(f"tp2-zero{zero}-microNone") / 2, rel=0.01)


def test_an_export_of_tp2_zero2_matches_without_megastyle(runs, tmp_path):
    source, text, reference = runs / "tp2dp2-zero2-microNone", "The miller had a cat.", "Stir the soup well."
    execute(sys.executable, "tools/convert_checkpoint.py", source, "--out", tmp_path / "export")
    moved = shutil.move(tmp_path / "export", tmp_path / "my model-v1.5 (final)")
    program = "tests/programs/without_megastyle.py"
    printed = execute(
        sys.executable, program, moved, text, reference, env={"HF_MODULES_CACHE": str(tmp_path / "cache")}
    )
    wanted = megastyle.load(source, precision="fp32").log_probabilities(text, reference)
    torch.testing.assert_close(torch.tensor(json.loads(printed.stdout)), wanted, atol=1e-4, rtol=0)
