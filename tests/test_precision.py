"""bf16 from end to end, on the GPU if there is one."""

import pytest

import megastyle
from tests.helpers import LIVELY, metrics


@pytest.mark.parametrize("zero", [1, 3])
def test_training_in_bf16_learns_as_much_as_in_fp32(run, corpus, tmp_path, zero):
    rounded = megastyle.train(
        "tiny", corpus.folder, tmp_path, LIVELY | {"train.precision": "bf16", "parallel.zero": zero}
    )
    assert metrics(rounded)[-1]["val/loss/lm"] == pytest.approx(metrics(run)[-1]["val/loss/lm"], abs=0.1)


def test_generation_in_bf16_is_close_to_fp32(run, model):
    rounded, request = megastyle.load(run, precision="bf16"), ("The old house stood", "Stir well, then serve.")
    wanted = model.log_probabilities(*request)
    assert (wanted.exp() * (wanted - rounded.log_probabilities(*request))).sum(-1).mean() < 1e-3
    assert rounded.generate(*request, min_new_tokens=8)
