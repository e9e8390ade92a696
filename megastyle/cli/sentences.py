"""Sample, reconstruct, encode or interpolate sentences with a SALSA-TEXT model."""

import json
from argparse import ArgumentParser, Namespace

from megastyle.cli.generate import names_a_text_file
from megastyle.errors import UsageError
from megastyle.files import user_path


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=["sample", "reconstruct", "encode", "interpolate"])
    add("run", type=user_path, help="a run or an export")
    add(
        "sentences",
        nargs="*",
        default=[],
        metavar="SENTENCE",
        help="two to interpolate, or any to encode or reconstruct",
    )
    add("--input", type=user_path, metavar="FILE", help="more sentences, one on each line")
    add("--encoding", default="utf-8", help="of that file (default: utf-8)")
    add("--count", type=int, default=10, metavar="N", help="sentences to sample or interpolate (default: 10)")
    add("--temperature", type=float, metavar="T", help="(default: 0, which is greedy; 1 for a plain language model)")
    add("--seed", type=int, metavar="S", help="(default: a new one each time)")
    add("--precision", choices=["auto", "fp32", "bf16"], default="auto")


def run(arguments: Namespace) -> None:
    from megastyle.reading.formats import read_sentences

    action, given = arguments.action, list(arguments.sentences)
    given += read_sentences(arguments.input, arguments.encoding) if arguments.input else []
    if any(map(names_a_text_file, arguments.sentences)):
        raise UsageError("A file of sentences goes after --input.")
    wanted = {"sample": 0, "interpolate": 2}.get(action, len(given))
    if len(given) != wanted:
        remedy = "Put each in quotation marks" if wanted else "For a number of samples, give --count"
        raise UsageError(f"{action} takes {wanted} sentences, and got {len(given)}. {remedy}.")
    from megastyle.pipeline.sentences import load_sentences
    from megastyle.terminal import printable

    model = load_sentences(arguments.run, precision=arguments.precision)
    options = {"temperature": arguments.temperature, "seed": arguments.seed}
    if action == "sample":
        lines = model.sample(arguments.count, **options)
    elif action == "reconstruct":
        lines = model.reconstruct(given, **options)
    elif action == "interpolate":
        lines = model.interpolate(given[0], given[1], arguments.count, **options)
    else:
        lines = [
            json.dumps({"text": text, "code": code})
            for text, code in zip(given, model.encode(given).tolist(), strict=True)
        ]
    print(*map(printable, lines), sep="\n")
