"""Train the teacher, the comparator and the GAN, or resume them."""

from argparse import ArgumentParser, Namespace

from megastyle.cli.ranks import add_slurm_options, leaving_together, start_ranks_if_asked
from megastyle.errors import UsageError
from megastyle.files import user_path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", help="a YAML file, or a name such as tiny, small, large, paper-21style or salsa-aae")
    add_options(parser)


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("overrides", nargs="*", default=[], metavar="key=value", help="settings, as in train.steps=100")
    add("--corpus", type=user_path, help="made by `megastyle prepare`")
    add("--out", type=user_path, metavar="RUN", help="a new folder, or a run to resume")
    add("--dry-run", action="store_true", help="print parameters, memory and FLOPs, and train nothing")
    add("--ranks", type=int, metavar="N", help="the ranks that --dry-run plans for (default: those started)")
    add("--device", choices=["cpu", "cuda"], help="what --dry-run plans for (default: what this host has)")
    add_slurm_options(parser)


def run(arguments: Namespace) -> None:
    start_ranks_if_asked(arguments)
    from megastyle.config.recipes import load_settings, parse_overrides

    overrides = parse_overrides(arguments.overrides)
    if arguments.dry_run:
        from megastyle.pipeline.dry_run import print_plan

        print_plan(load_settings(arguments.recipe, overrides), arguments.corpus, arguments.ranks, arguments.device)
        return
    if arguments.ranks is not None or arguments.device:
        raise UsageError("--ranks and --device are for --dry-run. For several ranks, use launch/train_gan.py.")
    if arguments.corpus is None or arguments.out is None:
        raise UsageError("Training needs --corpus CORPUS (made by `megastyle prepare`) and --out RUN.")

    from megastyle.pipeline.training import train

    with leaving_together(arguments.requeue):
        train(arguments.recipe, arguments.corpus, arguments.out, overrides)
