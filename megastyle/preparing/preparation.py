"""One corpus in the making: finds the sources, tokenizes them in parts, and joins the parts."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from megastyle.config.datasets import Holdout, Source, load_dataset
from megastyle.data.corpus import CORPUS_VERSION
from megastyle.data.tokenizer import Tokenizer
from megastyle.errors import UsageError
from megastyle.files import PARTIAL, check_vacant, describe_files, digest, new_folder, read_manifest, write_manifest
from megastyle.preparing.bundles import PART_CHARACTERS, PartMaker, bundle_files, has_costly_parts
from megastyle.preparing.documents import Document, Feed, Skipped
from megastyle.preparing.helpers import helper_processes
from megastyle.preparing.holdout import split_styles
from megastyle.preparing.options import Options
from megastyle.preparing.own_files import OwnFiles
from megastyle.preparing.parts import PartWriter, count_tokens, read_part
from megastyle.preparing.releases import find_releases
from megastyle.preparing.sentence_files import find_sentences
from megastyle.preparing.shards import ShardWriter, write_index
from megastyle.preparing.sufficiency import check_sentences, check_styles
from megastyle.preparing.topics import Topics
from megastyle.preparing.vocabulary import DEFAULT_SIZE, SENTENCEPIECE, learn_tokenizer
from megastyle.preparing.workspace import Workspace, join_workspace

_METHOD = 2  # Raise it when parts would come out otherwise, so that none of an earlier release is resumed.


class Preparation:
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
            CORPUS_VERSION,
            options.tokenizer,
            options.vocabulary,
            options.max_tokens,
            options.encoding,
            options.keep_lines,
            options.sentences,
        ]
        names = [bundle.name for feed in self.feeds for bundle in bundle_files(feed, settings)]
        self.identity = digest([names, self.holdout.model_dump()])
        self.shared_settings = digest([_METHOD, settings, learns and names])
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
            with helper_processes(self.options, sum(each.size for each in self.bundles) // PART_CHARACTERS):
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

    def _join(self, parts: Sequence[Path], tokenizer: Tokenizer) -> None:
        options, out = self.options, self.out.resolve()
        for left_by_a_crash in out.parent.iterdir():
            if left_by_a_crash.name.rsplit(".", 2)[::2] == [f".{out.name}", PARTIAL[1:]]:
                shutil.rmtree(left_by_a_crash, ignore_errors=True)
        with new_folder(self.out) as folder:
            shards = ShardWriter(folder, self.style_folders, self.skipped)
            documents = shards.write(parts)
            if options.sentences:
                check_sentences(documents, options.max_tokens)
            else:
                check_styles(documents, shards.tokens, options.max_tokens)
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
