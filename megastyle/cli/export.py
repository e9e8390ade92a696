"""Write a run as a Hugging Face model."""

from argparse import ArgumentParser, Namespace

from megastyle.cli.generate import add_reference_options, read_references
from megastyle.files import user_path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path, help="a run of any parallel layout, or a full export")
    parser.add_argument("--out", required=True, type=user_path, metavar="DIR", help="a new folder")
    add_reference_options(parser, "fold this style into the weights, which gives a stock GPT-2")
    parser.add_argument("--teacher", action="store_true", help="export the teacher instead, as a stock GPT-2")


def run(arguments: Namespace) -> None:
    references = read_references(arguments)
    from megastyle.pipeline.exporting import export

    difference = export(
        arguments.run, arguments.out, reference=references or None, style=arguments.style, teacher=arguments.teacher
    )
    print(f"Wrote {arguments.out}. Loaded again, it is within {difference:.0e} of the source.")
