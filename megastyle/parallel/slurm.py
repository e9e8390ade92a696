"""SLURM batch jobs: submitting them, starting their ranks, and putting a stopped one back in the queue."""

import os
import shlex
import signal
import subprocess
from collections.abc import Sequence

from megastyle.errors import UsageError


def run_on_ranks(command: Sequence[str]) -> int:
    """Returns srun's exit status. There is a rank for each GPU, unless the job gives their number."""
    _own_job("--srun")
    env, options = os.environ, ["--kill-on-bad-exit=1"]
    if env.get("SLURM_GPUS_ON_NODE") and not (env.get("SLURM_NTASKS") or env.get("SLURM_NTASKS_PER_NODE")):
        options.append(f"--ntasks-per-node={env['SLURM_GPUS_ON_NODE']}")
    if cores := env.get("SLURM_CPUS_PER_TASK"):  # In some releases srun does not inherit it.
        options.append(f"--cpus-per-task={cores}")
    step = subprocess.Popen(["srun", *options, *command])
    # Some signals reach the batch script alone. They go on as USR1, since srun answers TERM by killing its tasks.
    for number in (signal.SIGUSR1, signal.SIGTERM):
        signal.signal(number, lambda *_: step.send_signal(signal.SIGUSR1))
    status = step.wait()
    return status if status >= 0 else 128 - status


def requeue() -> None:
    """Only while the job still runs: one that was cancelled must stay so, and one pre-empted is queued already."""
    job = _own_job("--requeue")
    states = _ask("squeue", "--noheader", "--format=%A:%T", f"--jobs={job}")  # A line for each job of an array.
    if f"{job}:RUNNING" in states.split():
        if task := os.environ.get("SLURM_ARRAY_TASK_ID"):  # One task's id is also that of the whole array.
            job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}"
        print(f"Requeueing job {job}.", flush=True)
        _ask("scontrol", "requeue", job)


def submit_array(name: str, tasks: int, command: Sequence[str], options: Sequence[str], after: str | None) -> str:
    """Each task runs `command`, with its own number as the last word. Returns the job's id."""
    script = f'exec {shlex.join(command)} "$SLURM_ARRAY_TASK_ID"'
    words = ["--parsable", f"--job-name={name}", f"--array=0-{tasks - 1}", "--requeue", "--signal=USR1@300"]
    words += ["--open-mode=append", *([f"--dependency=afterok:{after}", "--kill-on-invalid-dep=yes"] if after else [])]
    return _ask("sbatch", *words, *options, f"--wrap={script}").split(";")[0]


def _own_job(option: str) -> str:
    if "SLURM_JOB_ID" not in os.environ:
        raise UsageError(f"{option} needs a SLURM job. Submit launch/train_gan.sbatch with sbatch.")
    return os.environ["SLURM_JOB_ID"]


def _ask(*command: str) -> str:
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise UsageError(
            f"{command[0]} failed: {answer.stderr.strip()}. Mend that, and submit the job again to resume."
        )
    return answer.stdout.strip()
