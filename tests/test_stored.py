"""Corpora and runs as releases wrote them, with what those made of them in expected.json. Never write them anew.

Those of styles are from 0.1.0, and those of sentences from 0.3.0.
"""

import json
import shutil

import pytest

import megastyle
from megastyle.data.corpus import Corpus
from tests.helpers import ROOT, metrics

STORED = ROOT / "tests" / "stored" / "version-1"
SENTENCES = STORED / "sentences"


def expected(folder):
    return json.loads((folder / "expected.json").read_bytes())


def test_a_stored_corpus_opens_whole():
    corpus = Corpus(STORED / "corpus", check_all=True)
    parts = [part for split in corpus.manifest["splits"] for part in corpus.documents(split).values()]
    assert sum(len(tokens) for part in parts for tokens in corpus.sample(part, 1000)) == sum(
        expected(STORED)["tokens"].values()
    )


def test_a_stored_run_writes_the_same_text():
    model = megastyle.load(STORED / "run", precision="fp32", device="cpu")
    options = {"max_new_tokens": 12, "temperature": 1, "seed": 0, "code_only": True}
    assert model.generate("At dawn", "The moon is on the sea.", **options) == expected(STORED)["text"]


@pytest.mark.parametrize("name", ["run", "export"])
def test_a_stored_model_of_sentences_writes_the_same(name):
    model = megastyle.load_sentences(SENTENCES / name, precision="fp32", device="cpu")
    assert model.sample(2, temperature=1, seed=0) == expected(SENTENCES)["texts"]


@pytest.mark.parametrize("stored", [STORED, SENTENCES], ids=["styles", "sentences"])
def test_a_stored_run_resumes_to_the_same_losses(stored, tmp_path):
    run = shutil.copytree(stored / "run", tmp_path / "run")
    megastyle.train(run / "config.yaml", stored / "corpus", run, {"train.steps": 4})
    for line, wanted in zip(metrics(run)[-2:], expected(stored)["steps"], strict=True):
        assert {name: line[name] for name in wanted} == pytest.approx(wanted, abs=1e-4)
