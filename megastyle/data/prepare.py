"""`prepare`: finds the sources, tokenizes them in parts, and joins the parts into a corpus."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from megastyle.config.datasets import Holdout, Source, load_dataset
from megastyle.data.bundles import PART_CHARACTERS, PartMaker, bundle_files, has_costly_parts
from megastyle.data.corpus import CORPUS_VERSION, Corpus
from megastyle.data.documents import Document, Feed, Skipped
from megastyle.data.holdout import split_styles
from megastyle.data.own_files import OwnFiles
from megastyle.data.parts import PartWriter, count_tokens, read_part
from megastyle.data.releases import find_releases
from megastyle.data.sentence_files import can_only_be_sentences, find_sentences
from megastyle.data.shards import ShardWriter, write_index
from megastyle.data.tokenizer import GPT2_TOKENIZER, Tokenizer
from megastyle.data.topics import Topics
from megastyle.data.vocabulary import DEFAULT_SIZE, SENTENCEPIECE, SIZES, learn_tokenizer
from megastyle.data.workspace import Workspace, join_workspace
from megastyle.errors import UsageError
from megastyle.files import PARTIAL, check_vacant, describe_files, digest, new_folder, read_manifest, write_manifest

_PARAGRAPH_LIMITS = range(16, 2**16)
_METHOD = 1  # Raise it when parts would come out otherwise, so that none of an earlier release is resumed.


@dataclass(frozen=True)
class Options:
    inputs: list[str]
    out: str
    text_field: str
    style_field: str
    group_field: str | None
    dataset: str | None
    without: list[str]
    tokenizer: str
    vocabulary: int | None
    max_tokens: int
    encoding: str
    keep_lines: bool
    skip_bad_records: bool
    sentences: bool

    def __post_init__(self) -> None:
        if self.max_tokens not in _PARAGRAPH_LIMITS:
            raise UsageError(f"max-tokens is {self.max_tokens}; it must be from 16 to {_PARAGRAPH_LIMITS[-1]}.")
        if self.vocabulary is not None and self.tokenizer != SENTENCEPIECE:
            raise UsageError(f"{self.tokenizer} has its own vocabulary. To learn one, add --tokenizer {SENTENCEPIECE}.")
        if self.vocabulary is not None and self.vocabulary not in SIZES:
            raise UsageError(f"vocabulary is {self.vocabulary}; it must be from {SIZES[0]} to {SIZES[-1]}.")
        if self.dataset and (self.text_field, self.style_field, self.group_field) != ("text", "style", None):
            raise UsageError("A data set's recipe names its own fields. Drop --dataset, or the options for fields.")
        if not self.dataset and (self.without or not self.inputs):
            raise UsageError("Name the files or folders to read. --without goes only with a --dataset.")


def prepare(
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    text_field: str = "text",
    style_field: str = "style",
    group_field: str | None = None,
    dataset: str | Path | None = None,
    without: Sequence[str] = (),
    sentences: bool = False,
    tokenizer: str | None = None,
    vocabulary: int | None = None,
    max_tokens: int | None = None,
    encoding: str = "utf-8",
    keep_lines: bool = False,
    skip_bad_records: bool = False,
    on_progress: Callable[[int], object] = lambda tokens: None,
) -> Corpus:
    """Turns files and folders of texts into a corpus in `out`. The same call resumes, or helps one that is running."""
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else list(map(Path, inputs))
    sentences = sentences or (not dataset and can_only_be_sentences(paths))
    usual_tokenizer, usual_length = (SENTENCEPIECE, 50) if sentences else (GPT2_TOKENIZER, 512)
    options = Options(
        inputs=list(map(str, paths)),
        sentences=sentences,
        out=str(out),
        text_field=text_field,
        style_field=style_field,
        group_field=group_field,
        dataset=str(dataset) if dataset else None,
        without=list(without),
        tokenizer=str(tokenizer or usual_tokenizer),
        vocabulary=vocabulary,
        max_tokens=usual_length if max_tokens is None else max_tokens,
        encoding=encoding,
        keep_lines=keep_lines,
        skip_bad_records=skip_bad_records,
    )
    preparation = _Preparation(options)
    try:
        preparation.run(on_progress)
    except UsageError:
        for feed in preparation.feeds:  # Skipped records may hide the true cause.
            if feed.source.skip_bad_records:
                feed.check_opening()
        raise
    return Corpus(Path(out))


class _Preparation:
    def __init__(self, options: Options):
        self.options, self.out, self.skipped = options, Path(options.out), Skipped()
        inputs = list(map(Path, options.inputs))
        self.style_folders: list[str] = []
        if options.dataset:
            dataset = load_dataset(options.dataset)
            self.feeds = find_releases(dataset, inputs, options.without, options.encoding)
            self.holdout = dataset.holdout
        else:
            fields = {name: getattr(options, name) for name in ("style_field", "group_field", "skip_bad_records")}
            source, self.holdout = Source(text=(options.text_field,), **fields), Holdout()
            if options.sentences:
                self.feeds = find_sentences(inputs, source, options.encoding, self.skipped)
            else:
                own = OwnFiles(inputs, source, options.encoding, self.skipped)
                self.feeds, self.style_folders = own.feeds(), own.style_folders
        # What is learned from all the sources must be learned again when one of them changes.
        learns = options.tokenizer == SENTENCEPIECE or any(feed.source.classify for feed in self.feeds)
        settings = [
            _METHOD,
            options.tokenizer,
            options.vocabulary,
            options.max_tokens,
            options.encoding,
            options.keep_lines,
            options.sentences,
        ]
        names = [bundle.name for feed in self.feeds for bundle in bundle_files(feed, settings)]
        self.identity = digest([names, self.holdout.model_dump()])
        self.shared_settings = digest([settings, learns and names])
        self.bundles = [bundle for feed in self.feeds for bundle in bundle_files(feed, self.shared_settings)]

    def run(self, on_progress: Callable[[int], object]) -> None:
        if self._is_finished():
            return
        tokens = 0

        def on_part(path: Path) -> None:
            nonlocal tokens
            on_progress(tokens := tokens + int(count_tokens(read_part(path)[0]).sum()))

        finished = self.out / "corpus.json"
        with join_workspace(self.out, lambda folder: not finished.exists() and has_costly_parts(folder)) as workspace:
            if self._is_finished():
                return
            writer = self._part_writer(workspace)
            with self._helpers():
                parts = PartMaker(workspace, writer, on_part).make(self.bundles)
            with workspace.lock("join", wait=True):
                if not self._is_finished():
                    self._join(parts, writer.tokenizer)

    def help(self) -> None:
        """Makes parts, and leaves the rest to the process that started this one."""
        with join_workspace(self.out, lambda folder: True) as workspace:
            PartMaker(workspace, self._part_writer(workspace), lambda path: None).make(self.bundles)

    def _is_finished(self) -> bool:
        """The tasks of a SLURM array may start after the others are done."""
        try:
            check_vacant(self.out)
        except UsageError:
            is_corpus = (self.out / "corpus.json").is_file()
            if not (is_corpus and read_manifest(self.out, "corpus", CORPUS_VERSION).get("inputs") == self.identity):
                raise
            return True
        return False

    def _part_writer(self, workspace: Workspace) -> PartWriter:
        options, topics = self.options, None

        def make_tokenizer(folder: Path) -> None:
            if options.tokenizer == SENTENCEPIECE:
                texts = (document.text for document in self._documents(self.feeds))
                learn_tokenizer(texts, options.vocabulary or DEFAULT_SIZE).save(folder)
            else:
                Tokenizer.from_pretrained(options.tokenizer).save(folder)

        def make_topics(folder: Path) -> None:
            ruled = [feed for feed in self.feeds if feed.source.classify and feed.source.rules]
            Topics.fit(self._documents(ruled), tokenizer).save(folder)

        tokenizer = Tokenizer(workspace.once(f"tokenizer-{self.shared_settings}", make_tokenizer))
        if any(feed.source.classify for feed in self.feeds):
            topics = Topics.load(workspace.once(f"topics-{self.shared_settings}", make_topics))
        return PartWriter(tokenizer, options.max_tokens, options.keep_lines, topics, options.sentences)

    def _documents(self, feeds: Sequence[Feed]) -> Iterator[Document]:
        for feed in feeds:
            yield from feed.documents(feed.entries(feed.files), Skipped(), self.options.keep_lines)

    @contextmanager
    def _helpers(self) -> Iterator[None]:
        """A process for each further core. They keep quiet: this one meets any error that they do."""
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        processes = min(cores, sum(each.size for each in self.bundles) // PART_CHARACTERS)
        command, environment = [sys.executable, "-m", __name__], os.environ | {"RAYON_NUM_THREADS": "1"}
        helpers = []
        try:
            for _ in range(processes - 1):
                helpers.append(
                    subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment)
                )
                assert helpers[-1].stdin
                with helpers[-1].stdin as pipe:
                    pipe.write(json.dumps(asdict(self.options)).encode())
            yield
        finally:
            for helper in helpers:
                helper.kill()
                helper.wait()

    def _join(self, parts: Sequence[Path], tokenizer: Tokenizer) -> None:
        options, out = self.options, self.out.resolve()
        for left_by_a_crash in out.parent.iterdir():
            if left_by_a_crash.name.rsplit(".", 2)[::2] == [f".{out.name}", PARTIAL[1:]]:
                shutil.rmtree(left_by_a_crash, ignore_errors=True)
        with new_folder(self.out) as folder:
            shards = ShardWriter(folder, self.style_folders, self.skipped)
            documents = shards.write(parts)
            if options.sentences:
                _check_sentences(documents, options.max_tokens)
            else:
                _check_styles(documents, shards.tokens, options.max_tokens)
            tokenizer.save(folder)
            manifest = {
                "styles": list(documents),
                "tokenizer": Path(options.tokenizer).name if Path(options.tokenizer).is_dir() else options.tokenizer,
                "max_tokens": options.max_tokens,
                "sentences": options.sentences,
                "tokens": shards.tokens,
                "inputs": self.identity,
                "skipped": self.skipped.describe(),
                "splits": write_index(folder, split_styles(documents, self.holdout)),
                "files": describe_files(path for path in folder.iterdir() if path.name not in shards.files)
                | shards.files,
            }
            write_manifest(folder, "corpus", CORPUS_VERSION, manifest)


def _check_sentences(documents: dict[str, np.ndarray], max_tokens: int) -> None:
    if not documents or min(map(len, documents.values())) < 2:
        raise UsageError(
            f"The input has no styles, and fewer than two sentences of 2 to {max_tokens} tokens. Write a sentence on "
            "each line, or give each style its own file or folder."
        )


def _check_styles(documents: dict[str, np.ndarray], tokens: Counter[str], max_tokens: int) -> None:
    for style, own in documents.items():
        if not len(own):
            raise UsageError(f"The style '{style}' has no text of its own. Add some, or remove that style.")
    if len(documents) < 2:
        found = f"only the style '{next(iter(documents))}'" if documents else "no text"
        raise UsageError(
            f"The input has {found}, and training contrasts two or more styles. "
            "Give each style its own folder, or its own value of --style-field."
        )
    for style, own in documents.items():
        if own["paragraphs"].sum() < 2:
            raise UsageError(
                f"The style '{style}' has one text of {tokens[style]} tokens, and training pairs two texts of a "
                f"style. Add another, or cut it in two with a --max-tokens below {min(tokens[style], max_tokens)}."
            )


if __name__ == "__main__":
    _Preparation(Options(**json.load(sys.stdin))).help()
