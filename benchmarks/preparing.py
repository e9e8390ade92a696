"""`prepare`, against the tokenizer alone on texts that are already in memory."""

import json
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

import megastyle
from benchmarks.case import Case, small_tokenizer
from megastyle.data.tokenizer import Tokenizer
from megastyle.demo.corpus import example_of_each_style


def prepare() -> Iterator[Case]:
    sentences, shuffler = " ".join(example_of_each_style().values()).split(". "), random.Random(0)
    texts = [". ".join(shuffler.choices(sentences, k=shuffler.randint(5, 40))) for _ in range(3000)]
    with small_tokenizer(2000) as tokenizer, tempfile.TemporaryDirectory() as folder:
        source, backend = Path(folder, "texts.jsonl"), Tokenizer(tokenizer).backend
        source.write_text("".join(json.dumps({"text": text, "style": n % 4}) + "\n" for n, text in enumerate(texts)))
        yield Case(
            f"{source.stat().st_size / 1e6:.0f} MB",
            lambda: megastyle.prepare(source, tempfile.mkdtemp(dir=folder), tokenizer=tokenizer),
            {"bare tokenizer": lambda: [encoding.ids for encoding in backend.encode_batch_fast(texts)]},
        )


BENCHMARKS = {"prepare": prepare}
