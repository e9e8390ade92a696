"""BLEU and Self-BLEU of a file of sentences, as Texygen defines them."""

import json
from argparse import ArgumentParser, Namespace
from statistics import fmean

from megastyle.errors import UsageError
from megastyle.files import user_path


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "samples",
        type=user_path,
        metavar="SAMPLES",
        help="a sentence on each line, with white space between its tokens",
    )
    add("--references", required=True, type=user_path, metavar="FILE", help="real sentences, in the same form")
    add("--encoding", default="utf-8", help="of both files (default: utf-8)")
    add("--json", action="store_true", help="prints one JSON object")


def run(arguments: Namespace) -> None:
    from megastyle.evaluation.bleu import ORDERS, bleu, self_bleu
    from megastyle.reading.formats import read_sentences

    samples, references = (
        read_sentences(each, arguments.encoding) for each in (arguments.samples, arguments.references)
    )
    if len(samples) < 2:
        raise UsageError(f"{arguments.samples} has one sentence, and Self-BLEU compares it with others. Add some.")
    found = {"bleu": bleu(samples, references), "self_bleu": self_bleu(samples)}
    means = {name: {str(order): fmean(own[order]) for order in ORDERS} for name, own in found.items()}
    if arguments.json:
        print(json.dumps(means))
        return
    print(f"{'order':<10}", *(f"{order:>5}" for order in ORDERS))
    for title, name in (("BLEU", "bleu"), ("Self-BLEU", "self_bleu")):
        print(f"{title:<10}", *(f"{value:.3f}" for value in means[name].values()))
