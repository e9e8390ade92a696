"""Score runs, or any system's outputs, and write a report."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from megastyle.cli.ranks import leaving_together
from megastyle.files import user_path
from megastyle.parallel.launcher import announced_rank


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("words", nargs="*", default=[], metavar="RUN|key=value", help="runs, GPT-2s, files of outputs, and settings")
    add("--corpus", required=True, type=user_path, help="gives the requests, and the texts that the judges learn from")
    add("--out", required=True, type=user_path, metavar="REPORT_DIR", help="a new folder, or an earlier report")
    add("--encoding", default="utf-8", help="of files of outputs (default: utf-8)")
    add_judges_option(parser)


def add_judges_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--judges", type=user_path, metavar="DIR", help="where judges are kept (default: CORPUS/judges)"
    )
    parser.add_argument("--local_rank", help=SUPPRESS)


def run(arguments: Namespace) -> None:
    from megastyle.config.recipes import parse_overrides

    settings = [word for word in arguments.words if "=" in word and not Path(word).exists()]
    sources, overrides = [word for word in arguments.words if word not in settings], parse_overrides(settings)
    from megastyle.evaluation.evaluate import evaluate

    with leaving_together():
        report = evaluate(
            sources, arguments.corpus, arguments.out, overrides, judges=arguments.judges, encoding=arguments.encoding
        )
        print_scores(report, arguments.out)


def print_scores(report: dict[str, Any], folder: Path) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from megastyle.evaluation.columns import COLUMNS, show
    from megastyle.evaluation.report import is_of_sentences
    from megastyle.terminal import printable

    if announced_rank():
        return
    of_sentences = is_of_sentences(report)
    names = ["forward", "reverse", "length"] if of_sentences else ["style", "fluency", "distinct2", "copied4"]
    columns = [Column(COLUMNS[name][0].replace(" ", "\n", 1), justify="right", no_wrap=True) for name in names]
    table = Table(Column("system", overflow="fold"), *columns, box=None)
    for row in [report["real"], *report["systems"]]:
        table.add_row(printable(row["name"]), *(show(row["scores"][name], COLUMNS[name][1]) for name in names))
    Console(markup=False, emoji=False).print(table)
    for row in report["systems"]:
        if row.get("warning"):
            print(printable(f"{row['name']}. {row['warning']}"))
    requests = "" if of_sentences else " Other systems can answer requests.jsonl."
    print(f"Wrote {folder / 'report.html'} and report.json.{requests}")
