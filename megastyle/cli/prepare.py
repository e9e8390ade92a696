"""Turn folders of texts and JSON Lines files into a corpus."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="DIR with DIR/<style>/*.txt, or .jsonl files (also .gz)")
    add("--out", required=True, type=Path, metavar="CORPUS", help="a new folder")
    add("--text-field", default="text", help="the field of a JSON line that holds its text (default: text)")
    add("--style-field", default="style", help="the field that holds its style (default: style)")
    add("--tokenizer", metavar="NAME", help="a Hugging Face name or folder, or `sentencepiece` (default: GPT-2's)")
    add("--vocabulary", type=int, metavar="N", help="the tokens that sentencepiece learns (default: 8000)")
    add("--max-tokens", type=int, metavar="T", help="the longest paragraph (default: 512)")
    add("--encoding", help="of the input files (default: utf-8)")


def run(arguments: Namespace) -> None:
    from megastyle.data.prepare import prepare
    from megastyle.terminal import console

    given = {name: value for name, value in vars(arguments).items() if value is not None}
    with console.status("Reading") as status:
        corpus = prepare(**given, on_progress=lambda tokens: status.update(f"{tokens:,} tokens"))
    _summarize(corpus.manifest, arguments.out)


def _summarize(manifest: dict[str, Any], folder: Path) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from megastyle.terminal import printable

    splits = manifest["splits"]
    numbers = [Column(title, justify="right") for title in ("tokens", *splits)]
    table = Table("style", *numbers, box=None, caption="paragraphs in each split", caption_justify="right")
    for style in manifest["styles"]:
        paragraphs = [split.get(style, {}).get("paragraphs", 0) for split in splits.values()]
        table.add_row(printable(style), *(f"{count:,}" for count in (manifest["tokens"][style], *paragraphs)))
    Console(markup=False, emoji=False).print(table)
    for reason, skipped in manifest["skipped"].items():
        print(printable(f"Skipped {skipped['count']:,} {reason} (the first: {skipped['first']})."))
    print(f"Wrote {folder}: {len(manifest['styles'])} styles, {sum(manifest['tokens'].values()):,} tokens.")
