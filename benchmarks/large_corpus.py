"""Corpora at scale: python -m benchmarks.large_corpus FOLDER CORPUS. It needs 20 GB there, and removes what it writes.

CORPUS gives the sentences and the tokenizer.
"""

import json
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import torch

from benchmarks.commands import time_command
from benchmarks.preparing import write_texts
from megastyle.config.settings import Data
from megastyle.data.corpus import CORPUS_VERSION, INDEX, Corpus, shard_name
from megastyle.data.sampler import PairSampler
from megastyle.files import describe_files, write_manifest
from megastyle.preparing.shards import write_arrow

SHARDS, ROWS, STYLES = 1000, 50_000, [f"style {number}" for number in range(20)]


def write_corpus(folder: Path, source: Corpus) -> None:
    """Random tokens. Every paragraph is a document, which makes the index as large as it can be."""
    random = np.random.default_rng(0)
    ends = np.append(0, random.lognormal(np.log(134), 0.6, ROWS).clip(32, 512).astype(np.int32).cumsum())
    tokens = random.integers(source.tokenizer.size, size=ends[-1], dtype=np.uint16)
    columns = {
        "tokens": pa.ListArray.from_arrays(ends, tokens),
        "sentences": pa.array([[12, 25]] * ROWS, pa.list_(pa.uint16())),
    }
    for shard in range(SHARDS):
        write_arrow(folder / shard_name(shard), columns)
    each = SHARDS * ROWS // len(STYLES)
    shards, rows = np.divmod(random.permutation(SHARDS * ROWS).astype(np.int32), ROWS)
    write_arrow(folder / INDEX, {"shard": shards, "row": rows, "end": np.tile(np.arange(1, each + 1), len(STYLES))})
    source.tokenizer.save(folder)
    train = {style: {"first": n * each, "documents": each, "paragraphs": each} for n, style in enumerate(STYLES)}
    facts = {"styles": STYLES, "splits": {"train": train, "validation": {}, "test": {}}}
    write_manifest(
        folder, "corpus", CORPUS_VERSION, source.manifest | facts | {"files": describe_files(folder.iterdir())}
    )


def sample(folder: Path) -> None:
    torch.set_num_threads(1)
    process, began = psutil.Process(), time.perf_counter()
    sampler, rows = PairSampler(Corpus(folder), "train", Data(), 512, [0]), range(512)
    sampler.batch(0, rows, torch.device("cpu"))
    opened = time.perf_counter()
    tokens = sum(sampler.batch(step, rows, torch.device("cpu")).packing.tokens for step in range(1, 201))
    memory = process.memory_info()
    figures = {"seconds_to_first_batch": opened - began, "tokens_per_s": tokens / (time.perf_counter() - opened)}
    print(json.dumps(figures | {"private_mb": (memory.rss - memory.shared) / 1e6, "open_files": process.num_fds()}))


def main(home: str, source: Corpus) -> None:
    for megabytes in (100, 1000):
        with tempfile.TemporaryDirectory(dir=home) as folder:
            write_texts(texts := Path(folder, "texts.jsonl"), megabytes, source)
            time_command(
                f"prepare {megabytes} MB", "prepare", texts, "--out", f"{folder}/out", "--tokenizer", source.folder
            )
    with tempfile.TemporaryDirectory(dir=home) as folder:
        write_corpus(Path(folder), source)
        rank = multiprocessing.get_context("spawn").Process(target=sample, args=[Path(folder)])
        rank.start()
        rank.join()


if __name__ == "__main__":
    main(sys.argv[1], Corpus(Path(sys.argv[2])))
