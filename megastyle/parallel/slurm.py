"""Putting a stopped SLURM job back in the queue."""

import os
import subprocess

from megastyle.errors import UsageError


def requeue() -> None:
    """Only while the job still runs: one that was cancelled must stay so, and one pre-empted is queued already."""
    if "SLURM_JOB_ID" not in os.environ:
        raise UsageError("--requeue needs a SLURM job. Submit launch/train_gan.sbatch with sbatch.")
    job = os.environ["SLURM_JOB_ID"]
    states = _ask("squeue", "--noheader", "--format=%A:%T", f"--jobs={job}")  # A line for each job of an array.
    if f"{job}:RUNNING" in states.split():
        print(f"Requeueing job {job}.", flush=True)
        _ask("scontrol", "requeue", job)


def _ask(*command: str) -> str:
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise UsageError(f"`{' '.join(command)}` failed: {answer.stderr.strip()}. Submit the job again to resume.")
    return answer.stdout.strip()
