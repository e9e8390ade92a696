"""SALSA-TEXT's evaluation: each system's sentences against real ones."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from megastyle.config.evaluation import SentenceEvaluation
from megastyle.data.corpus import Corpus
from megastyle.decoding.sentence_model import SentenceModel
from megastyle.errors import UsageError
from megastyle.evaluation.bleu import bleu, self_bleu
from megastyle.evaluation.intervals import mean
from megastyle.evaluation.kept_results import keep
from megastyle.evaluation.perplexity import ensure_language_model, perplexity
from megastyle.evaluation.report import REAL, SENTENCES, claim_folder, write_report
from megastyle.evaluation.systems import name_sources, other_corpus_warning
from megastyle.hardware import keep_freed_memory
from megastyle.parallel.launcher import detect_launch
from megastyle.parallel.mesh import join_mesh
from megastyle.pipeline.sentences import load_sentences
from megastyle.reading.formats import read_sentences
from megastyle.terminal import console, printable
from megastyle.training.logs import training_curves

_METHOD = 1  # Raise it when sampling or a metric changes, so that kept results are worked out again.
_KEPT_TEXTS = 200
_FEW_DISTINCT, _OFTEN_THE_SAME_OPENING = 90, 25


class SentenceExamination:
    def __init__(
        self, corpus: Corpus, settings: SentenceEvaluation, out: Path, judges_home: Path | None, encoding: str
    ):
        self.corpus, self.settings, self.out, self.encoding = corpus, settings, out, encoding
        self.judges_home, self.mesh = judges_home or corpus.folder / "judges", join_mesh(detect_launch(), 1)
        keep_freed_memory()
        self.references = self._real("test") or self._real("validation")
        if not self.references:
            raise UsageError(f"{corpus.folder} is too small to hold sentences out. Prepare it from more.")
        self.other_text = read_sentences(Path(settings.forward_text), encoding) if settings.forward_text else None

    def report(self, sources: Sequence[str]) -> dict[str, Any]:
        systems = [each for named in zip(sources, name_sources(sources), strict=True) for each in self._systems(*named)]
        self.mesh.on_leader(lambda: claim_folder(self.out))
        real = self._row(REAL, None, "real", partial(self._real, "train"))
        rows = [self._row(*each) for each in systems]
        for row, (_, run, _, _) in zip(rows, systems, strict=True):
            warnings = collapse_warning(row, real), other_corpus_warning(run, self.corpus)
            row["warning"] = " ".join(filter(None, warnings)) or None
        report = {
            "kind": SENTENCES,
            "settings": self.settings.model_dump(mode="json"),
            "references": len(self.references),
            "real": real,
            "systems": rows,
        }
        self.mesh.on_leader(lambda: write_report(self.out, report))
        return report

    def _systems(self, source: str, name: str) -> Iterator[tuple[str, Path | None, Any, Callable[[], list[str]]]]:
        """Each row's name, run, identity, and what gives its sentences."""
        settings = self.settings
        if Path(source).is_file():
            if len(given := read_sentences(Path(source), self.encoding)[: settings.samples]) < 2:
                raise UsageError(f"{source} has one sentence. Write one on each line.")
            yield name, None, given, lambda: given
            return
        model = load_sentences(source, precision=settings.precision, device=self.mesh.device)
        for temperature in settings.code_temperatures if model.autoencoder.has_code else settings.temperatures:
            sample = partial(model.sample, settings.samples, temperature=temperature, seed=settings.seed)
            title = f"{name}, temperature {temperature:g}" if temperature else name
            yield title, Path(source), [model.fingerprint, temperature], partial(self.mesh.on_leader, sample)

    def _row(self, name: str, run: Path | None, identity: Any, write: Callable[[], list[str]]) -> dict[str, Any]:
        if self.mesh.leads:
            console.print(printable(f"Evaluating {name}."))
        shared = self.settings.model_dump(exclude={"temperatures", "code_temperatures"})
        circumstances = shared, self.corpus.fingerprint, self.other_text
        found = keep(self.out, [_METHOD, identity, circumstances], lambda: self._score(write()), self.mesh)
        return {"name": name, **found, "training": training_curves(run)}

    def _score(self, texts: list[str]) -> dict[str, Any]:
        lengths, seed = [len(text.split()) for text in texts], self.settings.seed
        scores = {
            "length": mean(lengths),
            "forward": self._forward_model and perplexity(self._forward_model, texts, seed, self.mesh),
            "reverse": self._reverse_perplexity(texts),
        }
        for name, found in {"bleu": bleu(texts, self.references), "self_bleu": self_bleu(texts)}.items():
            scores |= {f"{name}{order}": mean(own) for order, own in found.items()}
        ((opening, count),) = Counter(" ".join(text.split()[:2]) for text in texts).most_common(1)
        return {
            "scores": scores,
            "samples": len(texts),
            "distinct": 100 * len(set(texts)) / len(texts),
            "opening": {"words": opening, "share": 100 * count / len(texts)},
            "lengths": sorted(Counter(lengths).items()),
            "texts": texts[:_KEPT_TEXTS],
        }

    def _reverse_perplexity(self, texts: list[str]) -> Any:
        """None if too few of the texts are sentences that a model could learn from."""
        if sum(2 <= len(self.corpus.tokenizer.encode(text)) <= self.corpus.max_tokens for text in texts) < 2:
            return None
        model = ensure_language_model(texts, self.corpus, self.settings, self.out / "results", self.mesh)
        return perplexity(model, self.references, self.settings.seed, self.mesh)

    @cached_property
    def _forward_model(self) -> SentenceModel | None:
        if self.other_text is None:
            return None
        return ensure_language_model(self.other_text, self.corpus, self.settings, self.judges_home, self.mesh)

    def _real(self, split: str) -> list[str]:
        """A split is in the order of its hashes, so its first sentences are a fair sample."""
        parts = self.corpus.documents(split).values()
        return [self.corpus.text(own, n, 1) for own in parts for n in range(min(len(own.ends), self.settings.samples))]


def collapse_warning(row: dict[str, Any], real: dict[str, Any]) -> str | None:
    opening = row["opening"]
    if row["distinct"] < _FEW_DISTINCT:
        return f"Mode collapse: only {row['distinct']:.0f}% of its sentences are distinct."
    if opening["share"] > _OFTEN_THE_SAME_OPENING + real["opening"]["share"]:
        return f"Mode collapse: {opening['share']:.0f}% of its sentences begin with '{opening['words']}'."
    return None
