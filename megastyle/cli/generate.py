"""Continue a text in the style of one or more references."""

import os
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import fields, replace
from typing import Any

from megastyle.config.decoding import Decoding
from megastyle.errors import UsageError
from megastyle.files import user_path


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", help="a run, an export, or a Hugging Face GPT-2")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--context", metavar="TEXT", help="the text to continue")
    source.add_argument(
        "--input",
        type=user_path,
        metavar="FILE",
        help="JSON Lines, JSON, CSV or Parquet of requests with id, context and reference",
    )
    add_reference_options(parser, "examples of the style; with --input, for the requests that have none")
    add("--out", type=user_path, metavar="JSONL", help="for the answers to --input (default: standard output)")
    add("--max-new-tokens", type=int, metavar="N", help="(default: %(default)s)")
    add("--min-new-tokens", type=int, metavar="N", help="the text cannot end sooner (default: %(default)s)")
    add("--temperature", type=float, metavar="T", help="0 is greedy (default: %(default)s)")
    add("--top-k", type=int, metavar="K", help="0 keeps every token (default: %(default)s)")
    add("--top-p", type=float, metavar="P", help="(default: %(default)s)")
    add("--repetition-penalty", type=float, metavar="R", help="above 1 discourages repeats (default: %(default)s)")
    add("--seed", type=int, metavar="S", help="(default: a new one each time)")
    add(
        "--strength",
        type=float,
        metavar="W",
        help="more style for less fluency; 0 turns guidance off (default: 0.6, or 0 with --code-only)",
    )
    add("--code-only", action="store_true", help="the style code alone, as in the paper")
    add("--batch-size", type=int, metavar="N", help="requests decoded at once (default: %(default)s)")
    add("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.set_defaults(**vars(Decoding()))


def add_reference_options(parser: ArgumentParser, meaning: str) -> None:
    parser.add_argument(
        "--reference", nargs="+", action="extend", default=[], type=user_path, metavar="FILE", help=meaning
    )
    parser.add_argument("--style", metavar="NAME", help="in place of --reference, for a model that learned from labels")
    parser.add_argument("--encoding", default="utf-8", help="of the input files (default: utf-8)")


def read_references(arguments: Namespace) -> list[str]:
    from megastyle.reading.input_files import InputFile

    if arguments.style and arguments.reference:
        raise UsageError("Give either --style or --reference.")
    for path in arguments.reference:
        if " " in str(path) and not path.suffix[1:].isalnum() and not os.path.lexists(path):
            raise UsageError("--reference takes the names of files. Save the example text in one.")
        if path.suffix == ".safetensors":
            raise UsageError(f"{path} is no text. Give the example itself, or use StyleCode.load in Python.")
    texts = [InputFile(path, arguments.encoding).read() for path in arguments.reference]
    for path, text in zip(arguments.reference, texts, strict=True):
        if not text.strip():
            raise UsageError(f"The reference {path} is empty. Give a file with an example of the style.")
    return texts


def names_a_text_file(word: str) -> bool:
    return word.lower().endswith((".txt", ".md")) and os.path.isfile(word)  # noqa: PTH113  # It never raises.


def run(arguments: Namespace) -> None:
    options = vars(Decoding(**{field.name: getattr(arguments, field.name) for field in fields(Decoding)}))
    references = read_references(arguments)
    if arguments.input:
        _answer_file(arguments, references, options)
        return
    if arguments.out:
        raise UsageError("--out goes with --input. With --context, the continuation is printed.")
    if names_a_text_file(arguments.context):
        raise UsageError('--context takes the text itself. For a file, write --context "$(cat FILE)".')
    from megastyle.pipeline.loading import load
    from megastyle.terminal import printable

    model = load(arguments.run, precision=arguments.precision)
    style = model.label(arguments.style) if arguments.style else references
    for piece in model.stream(arguments.context, style, **options):
        print(printable(piece) if sys.stdout.isatty() else piece, end="", flush=True)
    print()


def _answer_file(arguments: Namespace, references: list[str], options: dict[str, Any]) -> None:
    from megastyle.decoding.request_files import check_destination, read_requests, write_answers
    from megastyle.hardware import keep_freed_memory
    from megastyle.pipeline.loading import load
    from megastyle.terminal import progress_bar

    ids, requests = read_requests(arguments.input, references, arguments.encoding)
    check_destination(arguments.out)
    keep_freed_memory()
    model = load(arguments.run, precision=arguments.precision)
    if arguments.style:
        code = model.label(arguments.style)
        requests = [replace(request, reference=request.reference or code) for request in requests]
    with progress_bar("generating", 0, len(requests)) as show:
        texts = model.generate_many(requests, on_progress=show, **options)
    write_answers(arguments.out, ids, texts)
