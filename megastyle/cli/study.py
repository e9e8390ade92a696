"""Train and compare many runs: variants, baselines, ablations and a grid."""

import shlex
import sys
from argparse import ArgumentParser, Namespace

from megastyle.cli.evaluate import add_judges_option, print_scores
from megastyle.cli.ranks import add_slurm_options, leaving_together, start_ranks_if_asked
from megastyle.errors import UsageError
from megastyle.files import user_path


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("study", help="a YAML file, or miniature-3style, miniature-21style, paper-3style or paper-21style")
    add("overrides", nargs="*", default=[], metavar="key=value", help="as in train.steps=100 evaluation.requests=60")
    add("--corpus", required=True, type=user_path, help="made by `megastyle prepare`")
    add("--out", required=True, type=user_path, metavar="DIR", help="a new folder, or a study to resume")
    add_judges_option(parser)
    add("--phase", help="only this one of: shared, pilots, choice, runs, report")
    add("--task", type=int, metavar="N", help="only this task of the phase, from 0")
    add("--slurm", metavar="OPTIONS", help='submit a job array for each phase, as in --slurm="--time=4:00:00"')
    add_slurm_options(parser)


def run(arguments: Namespace) -> None:
    start_ranks_if_asked(arguments)
    from megastyle.config.recipes import parse_overrides
    from megastyle.config.study import load_study

    study = load_study(arguments.study, parse_overrides(arguments.overrides))
    from megastyle.data.corpus import Corpus
    from megastyle.study.runner import StudyRunner

    with leaving_together(arguments.requeue):
        runner = StudyRunner(study, Corpus(arguments.corpus), arguments.out, arguments.judges)
        if arguments.slurm is not None:
            _submit(arguments, {name: len(tasks) for name, tasks in runner.phases().items()})
            return
        runner.run(arguments.phase, arguments.task)
        if runner.report:
            print_scores(runner.report, arguments.out / "report")


def _submit(arguments: Namespace, phases: dict[str, int]) -> None:
    from megastyle.parallel.slurm import submit_array

    if arguments.phase or arguments.task is not None:
        raise UsageError("--slurm submits every phase, and finished tasks end at once. Drop --phase and --task.")
    try:
        options = shlex.split(arguments.slurm)
    except ValueError as error:
        raise UsageError(f"--slurm cannot be read as options of sbatch: {error}.") from error
    command = [sys.executable, "-m", "megastyle", "study", arguments.study, *arguments.overrides, "--srun"]
    command += [f"--{name}={value}" for name in ("corpus", "out", "judges") if (value := getattr(arguments, name))]
    job = None
    for phase, tasks in phases.items():
        job = submit_array(f"megastyle-{phase}", tasks, [*command, f"--phase={phase}", "--task"], options, job)
        print(f"Submitted {phase} as job {job}, with {tasks} task{'s' * (tasks > 1)}.")
