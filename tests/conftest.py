import os

os.environ["OMP_NUM_THREADS"] = "1"  # The models are tiny, and the cores are better spent on two tests at once.

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

from hypothesis import settings

import megastyle
from benchmarks.case import small_tokenizer
from megastyle.demo.corpus import TEXTS
from tests.helpers import LIVELY

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tokenizer_folder():
    """Small enough to make every test fast, and of an awkward size."""
    with small_tokenizer(421) as folder:
        yield folder


@pytest.fixture
def prepare(tmp_path, tokenizer_folder):
    def call(*inputs, **options):
        out = tmp_path / f"corpus{len(list(tmp_path.glob('corpus*')))}"
        return megastyle.prepare(inputs, out, tokenizer=tokenizer_folder, **options)

    return call


@pytest.fixture(scope="session")
def corpus(tmp_path_factory, tokenizer_folder):
    """Paragraphs of 12 to 48 tokens, so that the batches of `tiny` are uneven."""
    return megastyle.prepare(
        TEXTS, tmp_path_factory.mktemp("data") / "corpus", tokenizer=tokenizer_folder, max_tokens=48
    )


@pytest.fixture(scope="session")
def run(tmp_path_factory, corpus):
    """Trained long enough for the reference to matter. Tests must not change it."""
    return megastyle.train("tiny", corpus.folder, tmp_path_factory.mktemp("runs") / "run", LIVELY)


@pytest.fixture(scope="session")
def frozen_run(tmp_path_factory, corpus):
    """As `small` is built: the teacher serves as decoder and as encoder."""
    frozen = {"model.train_decoder": False, "model.train_encoder": False, "model.adapt_final_norm": True}
    frozen["model.lexicon"] = True
    return megastyle.train("tiny", corpus.folder, tmp_path_factory.mktemp("runs") / "frozen", LIVELY | frozen)


@pytest.fixture(scope="session")
def model(run):
    return megastyle.load(run, precision="fp32")


@pytest.fixture(scope="session")
def judged(tmp_path_factory, run):
    """Settings of an evaluation whose judges start from a tiny GPT-2."""
    folder = tmp_path_factory.mktemp("judge") / "gpt2"
    megastyle.export(run, folder, teacher=True)
    sizes = {"requests": 40, "new_tokens": 16, "context_words": 4, "reference_words": 12, "precision": "fp32"}
    return sizes | {"judge.model": str(folder), "judge.steps": 40, "judge.lr": 0.01}
