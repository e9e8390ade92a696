"""The LSTM language models that give forward and reverse perplexity. Each is trained once, as a run of its own."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

from megastyle.checkpoint.run import GAN, Run, is_run
from megastyle.config.evaluation import SentenceEvaluation
from megastyle.data.corpus import Corpus
from megastyle.decoding.sentence_model import SentenceModel
from megastyle.evaluation.intervals import Estimate, ratio
from megastyle.files import digest, replace_file
from megastyle.parallel.mesh import Mesh
from megastyle.pipeline.sentences import load_sentences
from megastyle.pipeline.training import train
from megastyle.preparing.prepare import prepare

_BATCH, _FEWEST_STEPS = 64, 20
_SOURCE = {"files": ["sentences.txt"], "format": "lines", "style": "sentences", "keep_repeats": True}


def ensure_language_model(
    sentences: Sequence[str], corpus: Corpus, settings: SentenceEvaluation, home: Path, mesh: Mesh
) -> SentenceModel:
    """With the corpus's tokenizer. Repeats are kept, since a collapsed model's samples are full of them."""
    judge = settings.judge
    folder = home / digest([sentences, corpus.fingerprint, judge.model_dump()])
    steps = max(_FEWEST_STEPS, round(judge.epochs * len(sentences) / _BATCH))

    def is_trained() -> bool:
        if not (folder / "corpus").exists():
            replace_file(folder / "sentences.txt", "\n".join(sentences))
            replace_file(folder / "dataset.yaml", json.dumps({"sources": {"sentences": _SOURCE}}))
            prepare(
                folder / "sentences.txt",
                folder / "corpus",
                dataset=folder / "dataset.yaml",
                sentences=True,
                tokenizer=str(corpus.folder),
                max_tokens=corpus.max_tokens,
            )
        return is_run(folder / "run") and Run(folder / "run").store(GAN).last_step() == steps

    if not mesh.on_leader(is_trained):
        network = {"network": "lstm", "layers": 1, "width": judge.width, "heads": 1}
        network["optimizer"] = {"lr": judge.lr, "warmup_steps": steps // 20}
        schedule = {"steps": steps, "batch_size": _BATCH, "validate_every": steps, "precision": settings.precision}
        overrides = {
            "sentences": network,
            "train": schedule,
            "model.dropout": 0.1,
            "data.max_tokens": corpus.max_tokens,
        }
        train("sentence-lm", folder / "corpus", folder / "run", overrides)
    return load_sentences(folder / "run", precision=settings.precision, device=mesh.device)


def perplexity(model: SentenceModel, sentences: Sequence[str], seed: int, mesh: Mesh) -> Estimate:
    """For each token, a sentence's end included."""
    loss = ratio(mesh.divide(model.losses, sentences), seed)
    assert loss
    return Estimate(value=math.exp(loss["value"]), low=math.exp(loss["low"]), high=math.exp(loss["high"]))
