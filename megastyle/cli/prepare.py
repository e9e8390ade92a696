"""Turn files and folders of texts, or the paper's data sets, into a corpus."""

from argparse import ArgumentParser, Namespace

from megastyle.cli.inspect import print_summary
from megastyle.files import user_path
from megastyle.parallel.launcher import announced_rank


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", default=[], metavar="INPUT", help="DIR/<style>/*.txt, or JSON Lines, JSON, CSV or Parquet")
    add(
        "--out", required=True, type=user_path, metavar="CORPUS", help="a new folder; the same command resumes or helps"
    )
    add("--text-field", metavar="NAME", help="the field or column that holds a text (default: text)")
    add("--style-field", metavar="NAME", help="the one that holds its style, or @file or @folder (default: style)")
    add("--group-field", metavar="NAME", help="texts with one value of it stay in one split; also @file or @folder")
    add("--dataset", metavar="RECIPE", help="3style, 21style, open-3style or a YAML file; INPUT holds the downloads")
    add("--without", action="append", metavar="SOURCE", help="leaves one of the data set's sources out")
    add("--sentences", action="store_true", help="a sentence on each line, with no styles: sentencepiece, 50 tokens")
    add("--tokenizer", metavar="NAME", help="a Hugging Face name or folder, or `sentencepiece` (default: GPT-2's)")
    add("--vocabulary", type=int, metavar="N", help="the tokens that sentencepiece learns (default: 8000)")
    add("--max-tokens", type=int, metavar="T", help="the longest paragraph (default: 512)")
    add("--encoding", help="of the input files (default: utf-8)")
    add("--keep-lines", action="store_true", help="does not unwrap hard-wrapped prose")
    add("--skip-bad-records", action="store_true", help="counts them instead of stopping at the first")


def run(arguments: Namespace) -> None:
    from megastyle.data.inspection import summarize
    from megastyle.preparing.prepare import prepare
    from megastyle.terminal import console

    given = {name: value for name, value in vars(arguments).items() if value is not None}
    with console.status("Reading") as status:
        corpus = prepare(**given, on_progress=lambda tokens: status.update(f"{tokens:,} tokens"))
    if announced_rank() == 0:
        print_summary(summarize(corpus), arguments.out)
