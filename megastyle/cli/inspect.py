"""Check a corpus, and show its styles, sizes, lengths and example pairs."""

import json
import textwrap
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from megastyle.errors import UsageError
from megastyle.files import user_path

_SHOWN_CHARACTERS = 200


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("corpus", type=user_path, metavar="CORPUS")
    add("--examples", type=int, default=3, metavar="N", help="training pairs to show (default: 3)")
    add("--seed", type=int, default=0, metavar="S", help="shows other pairs")
    add("--quick", action="store_true", help="compares the checksums of 1 GiB at most, as training does")
    add("--json", action="store_true", help="prints one JSON object, with whole texts")


def run(arguments: Namespace) -> None:
    from megastyle.data.corpus import Corpus
    from megastyle.data.inspection import example_pairs, summarize
    from megastyle.terminal import console, printable

    if min(arguments.examples, arguments.seed) < 0:
        raise UsageError("--examples and --seed must be 0 or more.")
    with console.status("Comparing checksums"):
        corpus = Corpus(arguments.corpus, check_all=not arguments.quick)
    summary, examples = summarize(corpus), example_pairs(corpus, arguments.examples, arguments.seed)
    if arguments.json:
        print(json.dumps(summary | {"examples": examples}))
        return
    print_summary(summary, arguments.corpus)
    if corpus.holds_sentences:
        print("", *(printable(example["reference"]) for example in examples), sep="\n")
        return
    for example in examples:
        titles = {"context": f"context ({example['style']})", "continuation": "continuation"}
        titles |= {"reference": "same style", "other_reference": f"other style ({example['other_style']})"}
        print()
        for name, title in titles.items():
            text = textwrap.shorten(example[name].strip().replace("\n", " / "), _SHOWN_CHARACTERS, placeholder=" ...")
            print(printable(f"{title}: {text if text != '...' else example[name][:_SHOWN_CHARACTERS]}"))


def print_summary(summary: dict[str, Any], folder: Path) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from megastyle.terminal import printable

    titles = "tokens", "documents", "train", "validation", "test", "lengths"
    caption = "paragraphs in each split, and their tokens (5%, median, 95%)"
    columns = [Column(title, justify="right", no_wrap=True) for title in titles]
    table = Table(Column("style", overflow="fold"), *columns, box=None, caption=caption, caption_justify="right")
    for style, own in summary["styles"].items():
        counts = own["tokens"], own["documents"], *own["paragraphs"].values()
        table.add_row(printable(style), *(f"{count:,}" for count in counts), " ".join(map(str, own["lengths"])))
    Console(markup=False, emoji=False).print(table)
    for reason, skipped in summary["skipped"].items():
        print(printable(f"Skipped {reason}: {skipped['count']:,} (the first: {skipped['first']})."))
    tokens = sum(own["tokens"] for own in summary["styles"].values())
    size = f"{tokens:,} tokens of {summary['tokenizer']}, {summary['bytes'] / 1e6:,.0f} MB"
    content = f"{len(summary['styles'])} styles" if len(summary["styles"]) > 1 else "sentences without styles"
    print(printable(f"{folder} holds {content}: {size}."))
