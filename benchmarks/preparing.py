"""`prepare`, against the tokenizer alone on texts that are already in memory, and against `datasets.map`."""

import json
import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import megastyle
from benchmarks.case import Case, small_tokenizer
from megastyle.data.corpus import Corpus
from megastyle.data.tokenizer import Tokenizer
from megastyle.demo.corpus import example_of_each_style


def write_texts(path: Path, megabytes: int, corpus: Corpus | None) -> None:
    """Documents of sentences drawn at random, so that none repeats."""
    texts = list(example_of_each_style().values())
    if corpus:
        parts = corpus.documents("train").values()
        texts = [corpus.tokenizer.decode(tokens.tolist()) for own in parts for tokens in corpus.sample(own, 1000)]
    sentences, shuffler, size = " ".join(texts).split(". "), random.Random(0), 0
    with path.open("w") as file:
        while size < megabytes * 1e6:
            text = ". ".join(shuffler.choices(sentences, k=shuffler.randint(5, 40)))
            size += file.write(json.dumps({"text": text, "style": size % 4}) + "\n")


@contextmanager
def prepare(megabytes: int, corpus: Corpus | None) -> Iterator[Case]:
    with small_tokenizer(2000) as own_tokenizer, tempfile.TemporaryDirectory() as folder:
        source, tokenizer = Path(folder, "texts.jsonl"), corpus.folder if corpus else own_tokenizer
        write_texts(source, megabytes, corpus)
        texts = [json.loads(line)["text"] for line in source.read_bytes().splitlines()]
        backend = Tokenizer(tokenizer).backend

        def bare() -> None:
            for start in range(0, len(texts), 1000):
                [encoding.ids for encoding in backend.encode_batch_fast(texts[start : start + 1000])]

        def with_datasets() -> None:
            import datasets
            from transformers import AutoTokenizer

            datasets.disable_progress_bars()
            theirs = AutoTokenizer.from_pretrained(tokenizer, model_max_length=10**9)
            table = datasets.Dataset.from_json(str(source), cache_dir=tempfile.mkdtemp(dir=folder))
            table.map(
                lambda rows: theirs(rows["text"], return_attention_mask=False), batched=True, remove_columns="text"
            )

        peers = {"bare tokenizer": bare} | ({"datasets.map": with_datasets} if find_spec("datasets") else {})
        yield Case(
            f"{megabytes} MB",
            lambda: megastyle.prepare(source, tempfile.mkdtemp(dir=folder), tokenizer=tokenizer),
            peers,
        )


BENCHMARKS = {"prepare": [partial(prepare, megabytes) for megabytes in (8, 64)]}
