"""A corpus and a run as release 0.1.0 wrote them, with what it made of them in expected.json. Never write them anew."""

import json
import shutil

import pytest

import megastyle
from megastyle.data.corpus import Corpus
from tests.helpers import ROOT, metrics

STORED = ROOT / "tests" / "stored" / "version-1"
EXPECTED = json.loads((STORED / "expected.json").read_bytes())


def test_a_stored_corpus_opens_whole():
    corpus = Corpus(STORED / "corpus", check_all=True)
    parts = [part for split in corpus.manifest["splits"] for part in corpus.documents(split).values()]
    assert sum(len(tokens) for part in parts for tokens in corpus.sample(part, 1000)) == sum(
        EXPECTED["tokens"].values()
    )


def test_a_stored_run_writes_the_same_text():
    model = megastyle.load(STORED / "run", precision="fp32", device="cpu")
    options = {"max_new_tokens": 12, "temperature": 1, "seed": 0, "code_only": True}
    assert model.generate("At dawn", "The moon is on the sea.", **options) == EXPECTED["text"]


def test_a_stored_run_resumes_to_the_same_losses(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    megastyle.train(run / "config.yaml", STORED / "corpus", run, {"train.steps": 4})
    for line, wanted in zip(metrics(run)[-2:], EXPECTED["steps"], strict=True):
        assert {name: line[name] for name in wanted} == pytest.approx(wanted, abs=1e-4)
