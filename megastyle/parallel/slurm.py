"""Submitting SLURM jobs, and putting a stopped one back in the queue."""

import os
import shlex
import subprocess
from collections.abc import Sequence

from megastyle.errors import UsageError

# As in launch/train_gan.sbatch, which gives the reasons.
_CORES = '${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"}'
_PASS_SIGNALS_ON = """step=$!
trap 'kill -USR1 $step 2>/dev/null' USR1 TERM
while kill -0 $step 2>/dev/null; do wait $step; status=$?; done
exit ${status:-1}"""


def requeue() -> None:
    """Only while the job still runs: one that was cancelled must stay so, and one pre-empted is queued already."""
    if "SLURM_JOB_ID" not in os.environ:
        raise UsageError("--requeue needs a SLURM job. Submit launch/train_gan.sbatch with sbatch.")
    job = os.environ["SLURM_JOB_ID"]
    states = _ask("squeue", "--noheader", "--format=%A:%T", f"--jobs={job}")  # A line for each job of an array.
    if f"{job}:RUNNING" in states.split():
        if task := os.environ.get("SLURM_ARRAY_TASK_ID"):  # One task's id is also that of the whole array.
            job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}"
        print(f"Requeueing job {job}.", flush=True)
        _ask("scontrol", "requeue", job)


def _ask(*command: str) -> str:
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise UsageError(
            f"{command[0]} failed: {answer.stderr.strip()}. Mend that, and submit the job again to resume."
        )
    return answer.stdout.strip()


def submit_array(name: str, tasks: int, command: Sequence[str], options: Sequence[str], after: str | None) -> str:
    """Each task runs `command` on its ranks, with its own number as the last word. Returns the job's id."""
    # One rank for each GPU, unless the options give their number.
    ranks = '${SLURM_GPUS_ON_NODE:+--ntasks-per-node="$SLURM_GPUS_ON_NODE"}'
    counted = any(option.startswith(("--ntasks", "-n")) for option in options)
    srun = f"srun --kill-on-bad-exit=1 {_CORES} {'' if counted else ranks}"
    script = f'{srun} {shlex.join(command)} "$SLURM_ARRAY_TASK_ID" & {_PASS_SIGNALS_ON}'
    words = ["--parsable", f"--job-name={name}", f"--array=0-{tasks - 1}", "--requeue", "--signal=USR1@300"]
    words += ["--open-mode=append", *([f"--dependency=afterok:{after}", "--kill-on-invalid-dep=yes"] if after else [])]
    return _ask("sbatch", *words, *options, f"--wrap={script}").split(";")[0]
