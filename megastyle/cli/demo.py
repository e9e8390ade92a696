"""Train on a small built-in corpus, then continue one text in each of its styles."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from megastyle.files import user_path

CONTEXT = "The old house stood at the end of the road, and"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=user_path, default=Path("runs/demo"), metavar="RUN", help="(default: runs/demo)")


def run(arguments: Namespace) -> None:
    import textwrap

    from megastyle.config.recipes import RECIPES
    from megastyle.demo.corpus import demo_corpus, example_of_each_style
    from megastyle.parallel.mesh import leave_mesh
    from megastyle.pipeline.loading import load
    from megastyle.pipeline.training import train
    from megastyle.terminal import printable

    with demo_corpus() as corpus:
        train(RECIPES / "demo.yaml", corpus, arguments.out)
    leave_mesh()
    examples = example_of_each_style()
    requests = [(CONTEXT, example) for example in examples.values()]
    texts = load(arguments.out).generate_many(requests, seed=0, min_new_tokens=64)
    for style, text in zip(examples, texts, strict=True):
        lines = [textwrap.fill(line, 96) for line in printable(CONTEXT + text).splitlines()]
        print(f"\n{style}:\n" + textwrap.indent("\n".join(lines), "    "))
    print(f'\nTry your own: megastyle generate {arguments.out} --context "Some words" --reference example.txt')
