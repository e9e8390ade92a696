"""Checks a recipe against its corpus and its ranks, before anything is built or written."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from megastyle.checkpoint.huggingface import TheirWeights, fetch_model, read_config, shape_from_config
from megastyle.checkpoint.run import COMPARATOR, GAN, TEACHER, Run, check_same_teacher, is_run, is_under_way
from megastyle.config.settings import NewGpt2, Settings, Size
from megastyle.data.corpus import Corpus
from megastyle.data.sampler import divide_batch
from megastyle.data.tokenizer import stored_vocabulary
from megastyle.errors import UsageError
from megastyle.models.autoencoder import sentence_shape
from megastyle.models.gpt2 import Gpt2Shape
from megastyle.parallel.mesh import Group, Mesh
from megastyle.pipeline.job import Job


def plan_job(settings: Settings, corpus: Corpus, mesh: Mesh, out: Path | None) -> Job:
    """`out` is None for a dry run, which needs no weights."""
    if settings.sentences.method:
        return _plan_sentences(settings, corpus, mesh.data)

    # The leader alone looks: NFS would remember for the others that the run does not exist yet.
    def settle_shape() -> dict[str, Any]:
        # A run under way needs neither the hub nor the runs that it copied its stages from.
        if out and is_under_way(out):
            return asdict(Run(out).shape)
        shape = _find_shape(settings, corpus, weights=out is not None)
        _check_lengths(Job(settings, corpus, shape))
        _check_shared_comparator(settings)
        return asdict(shape)

    job = Job(settings, corpus, Gpt2Shape(**mesh.on_leader(settle_shape)))
    _check_styles(job)
    _check_layout(job, mesh.data)
    return job


def _plan_sentences(settings: Settings, corpus: Corpus, data: Group) -> Job:
    if settings.parallel.tensor > 1 or settings.parallel.zero == 3:
        raise UsageError(
            "Spectral norms and gradient penalties need whole weights. For a model of sentences, set parallel.tensor=1 "
            "and parallel.zero=1 or 2."
        )
    if not settings.train.steps:
        raise UsageError("train.steps=0 would leave a model of sentences untrained. Raise it.")
    if corpus.tokenizer.end_of_text is None:
        raise UsageError("The corpus's tokenizer has no token to end a sentence. Run prepare with --sentences.")
    divide_batch(settings.train.batch_size, settings.train.micro_batch_size, data)
    longest = min(settings.data.max_tokens, corpus.max_tokens)
    return Job(settings, corpus, sentence_shape(settings.sentences, corpus.tokenizer.size, longest))


def _find_shape(settings: Settings, corpus: Corpus, weights: bool) -> Gpt2Shape:
    start = settings.model.gpt2
    vocabulary: dict[str, int] | None
    if name := settings.teacher.run or (isinstance(start, str) and is_run(Path(start)) and start):
        run = Run(Path(name))
        run.require(TEACHER)
        shape, vocabulary = run.shape, run.tokenizer.vocabulary
    elif isinstance(start, NewGpt2):
        if not settings.teacher.steps:
            raise UsageError("teacher.steps=0 would leave a new teacher untrained. Raise it, or name a model.gpt2.")
        return Gpt2Shape(**start.model_dump(), vocabulary=corpus.tokenizer.size)
    else:
        name, folder = start, fetch_model(start, weights=weights)
        shape, vocabulary = shape_from_config(read_config(folder), name), stored_vocabulary(folder)
        if weights:
            TheirWeights(folder)
    own = corpus.tokenizer
    if own.size > shape.vocabulary or (vocabulary is not None and not vocabulary.items() <= own.vocabulary.items()):
        raise UsageError(
            f"The corpus was made with the tokenizer {corpus.manifest['tokenizer']}, which is not that of {name}. "
            f"Run prepare again with --tokenizer {name}."
        )
    return shape


def _check_lengths(job: Job) -> None:
    longest = min(job.settings.data.max_tokens, job.corpus.max_tokens)
    if longest > job.shape.positions:
        raise UsageError(
            f"Paragraphs have up to {longest} tokens, but the model has {job.shape.positions} positions. "
            f"Set data.max_tokens={job.shape.positions}."
        )
    room = job.shape.positions - min(job.settings.data.context_tokens, longest - 1) - 1
    if job.settings.generator.rollout_tokens > room:
        raise UsageError(f"A context leaves the model {room} positions. Set generator.rollout_tokens={room} or less.")


def _check_styles(job: Job) -> None:
    styles = job.corpus.style_numbers(job.settings.data.styles)
    if job.stages == [TEACHER]:
        return
    if job.corpus.holds_sentences:
        raise UsageError(
            f"{job.corpus.folder} holds sentences without styles, which suit salsa-aae. For this recipe, prepare a "
            "corpus with a file or folder for each style."
        )
    if len(styles) < 2:
        raise UsageError(
            "data.styles names one style, and the comparator and the GAN contrast two or more. "
            "Add another, or train the teacher alone with train.steps=0 generator.style_weight=0."
        )


def _check_shared_comparator(settings: Settings) -> None:
    if not (settings.comparator.run and settings.generator.style_weight):
        return
    source = Run(Path(settings.comparator.run))
    comparator = source.require(COMPARATOR)
    if settings.teacher.run:
        check_same_teacher(comparator, Run(Path(settings.teacher.run)).require(TEACHER))
    elif settings.teacher.steps or source.settings.teacher.steps or source.settings.model.gpt2 != settings.model.gpt2:
        raise UsageError(f"A comparator reads the features of its own teacher. Add teacher.run={source.folder}.")
    for key in Size.model_fields:
        if (theirs := getattr(source.settings.comparator, key)) != getattr(settings.comparator, key):
            raise UsageError(f"The comparator of {source.folder} has another size. Set comparator.{key}={theirs}.")


def _check_layout(job: Job, data: Group) -> None:
    settings, tensor = job.settings, job.settings.parallel.tensor
    divided = {"GPT-2's heads": job.shape.heads, "GPT-2's hidden units": job.shape.hidden}
    if COMPARATOR in job.stages:
        divided["comparator.heads"] = settings.comparator.heads
    if GAN in job.stages and settings.generator.gan_weight:
        divided["discriminator.heads"] = settings.discriminator.heads
    for name, count in divided.items():
        if count % tensor:
            raise UsageError(f"parallel.tensor={tensor} does not divide {name} ({count}). Choose a divisor.")
    for stage in job.stages:
        divide_batch(job.batch_size(stage), settings.train.micro_batch_size, data)
