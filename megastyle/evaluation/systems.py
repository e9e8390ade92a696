"""What can be evaluated: a run, a Hugging Face GPT-2, a GPT-2 for each style, or a file of outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

from megastyle.checkpoint.huggingface import fetch_model, read_config
from megastyle.checkpoint.run import GAN, TEACHER, Run, is_run
from megastyle.config.evaluation import Evaluation
from megastyle.data.corpus import Corpus
from megastyle.data.tokenizer import Tokenizer
from megastyle.decoding.requests import Reference, Request
from megastyle.decoding.style_model import StyleModel
from megastyle.errors import UsageError
from megastyle.evaluation.cases import Case
from megastyle.files import describe_files
from megastyle.models.aids import choose_strength
from megastyle.parallel.mesh import Mesh
from megastyle.pipeline.loading import load
from megastyle.reading.cleaning import clean_text
from megastyle.reading.formats import FORMATS, holds_records, read_records
from megastyle.reading.input_files import InputFile

_LOSSES = ("lm", "distill", "style", "gan")


@dataclass(frozen=True)
class System:
    name: str
    write: Callable[[Sequence[Case]], list[str]]
    identity: Any
    """Changes whenever the texts would."""
    facts: dict[str, Any] = field(default_factory=dict)
    """For the report: its curve and strength, its injection, the losses that it lacks."""
    run: Path | None = None


class Systems:
    def __init__(self, settings: Evaluation, cases: Sequence[Case], judge_tokenizer: Tokenizer, mesh: Mesh):
        self.settings, self.cases, self.judge_tokenizer, self.mesh = settings, cases, judge_tokenizer, mesh
        self._held: dict[str, StyleModel] = {}

    def of_source(self, source: str, name: str, curve: bool = True, encoding: str = "utf-8") -> list[System]:
        """A source's main row, then its rows for other ways of decoding."""
        if holds_records(InputFile(Path(source))) and not Path(source).is_dir():
            return [self._of_outputs(Path(source), name, encoding)]
        identity, facts, run, unfinished = describe_source(source)
        if unfinished:
            # Its job may save again meanwhile, and all its rows must be of one checkpoint.
            self._held[source] = self._load(source)
            identity = self._held[source].fingerprint
        if not facts:
            return [System(name, partial(self._write, source, False, {}), identity, run=run)]

        def row(title: str, code_only: bool, strength: float | None, own_facts: dict[str, Any]) -> System:
            options = {"code_only": code_only, "strength": choose_strength(strength, code_only)}
            if code_only == self.settings.code_only:
                own_facts = own_facts | {"curve": name, "strength": options["strength"]}
            return System(title, partial(self._write, source, True, options), [identity, options], own_facts)

        main = replace(row(name, self.settings.code_only, None, facts), run=run)
        others = [] if self.settings.code_only else [row(f"{name}, code only", True, None, {})]
        for strength in sorted(set(self.settings.strengths) - {main.facts["strength"]}):
            others.append(row(f"{name}, strength {strength:g}", self.settings.code_only, strength, {"minor": True}))
        return [main, *others] if curve else [main]

    def prompted(self, source: str, name: str) -> System:
        """A plain GPT-2 with the reference before the context."""
        return System(
            name, partial(self._write, source, True, {"strength": 0.0}), [describe_source(source).identity, "prompt"]
        )

    def per_style(self, sources: Mapping[str, str], name: str) -> System:
        def write(cases: Sequence[Case]) -> list[str]:
            texts: dict[int, str] = {}
            for style, source in sources.items():
                if own := [case for case in cases if case.style == style]:
                    texts |= zip((case.id for case in own), self._write(source, False, {}, own), strict=True)
            return [texts[case.id] for case in cases]

        return System(name, write, {style: describe_source(source).identity for style, source in sources.items()})

    def _load(self, source: str) -> StyleModel:
        return self._held.get(source) or load(source, precision=self.settings.precision, device=self.mesh.device)

    def _write(self, source: str, styled: bool, options: dict[str, Any], cases: Sequence[Case]) -> list[str]:
        model = self._load(source)

        def reference(case: Case) -> Reference:
            if model.generator and model.generator.by_label:
                return model.label(case.style)
            return case.reference + "\n" if styled else None  # So that it never passes for a file's name.

        requests = [Request(case.context, reference(case), f"{source}, request {case.id}", case.id) for case in cases]
        length = self._length(model)
        options = options | {"temperature": self.settings.temperature, "seed": self.settings.seed, "batch_size": 64}
        return model.generate_many(requests, max_new_tokens=length, min_new_tokens=length, **options)

    def _length(self, model: StyleModel) -> int:
        """A model with smaller tokens than the judge's needs more of them for as much text."""
        sample = "\n".join(case.reference for case in self.cases[:: 1 + len(self.cases) // 100])
        growth = len(model.tokenizer.encode(sample)) / len(self.judge_tokenizer.encode(sample))
        longest = max(len(model.tokenizer.encode(case.context)) for case in self.cases) + len(model.lead)
        return max(1, min(ceil(self.settings.new_tokens * growth), model.decoder.shape.positions - longest))

    def _of_outputs(self, path: Path, name: str, encoding: str) -> System:
        remedy = "Answer each line of the requests.jsonl that evaluate writes with the same corpus and settings."
        texts: dict[str, str] = {}
        for record in read_records(path, ["id", "text"], encoding):
            key = str(record.require("id", (int, str), remedy)).strip()
            if key in texts:
                raise UsageError(f"{record.origin} repeats the id {key}. Keep one answer for each request.")
            texts[key] = clean_text(record.require("text", str, remedy), record.origin)
            if FORMATS[InputFile(path).suffix] == "table":
                texts[key] = _with_leading_space(texts[key])
        wanted = [str(case.id) for case in self.cases]
        if missing := [key for key in wanted if key not in texts]:
            raise UsageError(f"{path} lacks {len(missing)} of {len(wanted)} answers, first id {missing[0]}. {remedy}")
        if extra := sorted(texts.keys() - set(wanted)):
            raise UsageError(f"{path} answers a request that was not made, id {extra[0]}. {remedy}")
        return System(name, lambda cases: [texts[str(case.id)] for case in cases], texts)


def _with_leading_space(cell: str) -> str:
    """A table's cells lose theirs. A stop needs none, and nor does a script without spaces."""
    spaced = " " in cell or cell.isascii()
    return f" {cell}" if cell and spaced and not cell.startswith((*".,;:!?)]", "'s ", '" ')) else cell


class Description(NamedTuple):
    identity: Any
    facts: dict[str, Any]
    """What the report says of its style control; nothing for a plain GPT-2."""
    run: Path | None = None
    unfinished: bool = False


def describe_source(source: str) -> Description:
    if not is_run(Path(source)):
        folder = fetch_model(source)
        style = read_config(folder).get("style")
        weights = describe_files(folder.glob("*.safetensors"))
        return Description(weights, {"injection": style["injection"]} if style else {})
    run = Run(Path(source))
    if not run.settings.train.steps:
        return Description(run.require(TEACHER).fingerprint, {}, run.folder)
    model, generator = run.settings.model, run.settings.generator
    facts = {
        "injection": "label" if model.code_from == "label" else model.injection,
        "without": [loss for loss in _LOSSES if not getattr(generator, f"{loss}_weight")],
    }
    trained = run.require(GAN)
    return Description(trained.fingerprint, facts, run.folder, not trained.state["finished"])


def other_corpus_warning(run: Path | None, corpus: Corpus) -> str | None:
    if run is None or not is_run(run) or Run(run).manifest["corpus"] == corpus.fingerprint:
        return None
    return "It was trained on another corpus. If that had these held-out texts, its scores are too good."


def name_sources(sources: Sequence[str]) -> list[str]:
    """By their folders' or files' names, or by their whole paths where those would clash."""
    names = [Path(source).resolve().name for source in sources]
    if len(set(sources)) < len(sources):
        raise UsageError("A run is named twice. Name each once.")
    return [name if names.count(name) == 1 else source for name, source in zip(names, sources, strict=True)]
