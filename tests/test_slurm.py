"""launch/train_gan.sbatch on a real Slurm of one node, which listens on 127.0.0.1 only."""

import os
import secrets
import shlex
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from megastyle.checkpoint.run import Run
from megastyle.parallel.launcher import free_port
from tests.helpers import BRIEF, execute, metrics, start, wait_until, words
from tests.test_prepare_together import check_shared_work, command
from tests.test_study import write_study

DAEMONS = {name: shutil.which(name, path=f"{os.defpath}:/usr/sbin") for name in ("munged", "slurmctld", "slurmd")}
pytestmark = pytest.mark.skipif(
    not all(DAEMONS.values()) or os.geteuid() != 0, reason="needs root, and Debian's slurm-wlm and munge"
)

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=10
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName={host} NodeAddr=127.0.0.1 CPUs=4
PartitionName=main Nodes={host} Default=YES State=UP
"""


@pytest.fixture(scope="module")
def slurm():
    """Gives a function that runs a Slurm command."""
    with tempfile.TemporaryDirectory() as name:  # Short enough for a socket's path.
        home, host = Path(name), socket.gethostname().split(".")[0]
        config, key = home / "slurm.conf", home / "munge.key"
        config.write_text(CONFIG.format(host=host, home=home, ports=[free_port(), free_port()]))
        key.write_bytes(secrets.token_bytes(128))
        key.chmod(0o600)
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]

        def run(*arguments, status=0):
            return execute(*arguments, env={"SLURM_CONF": str(config)}, status=status).stdout.strip()

        daemons = [
            start(DAEMONS["munged"], "-F", "--force", f"--socket={home}/munge.socket", *files, log=home / "munged.log")
        ]
        try:
            wait_until((home / "munge.socket").exists, 20)
            daemons += [
                start(DAEMONS[each], "-D", "-f", config, log=home / f"{each}.log") for each in ("slurmctld", "slurmd")
            ]
            wait_until(lambda: run("sinfo", "--noheader", "--format=%T", status=None) == "idle", 60)
            yield run
            run("scancel", "--partition=main")
            wait_until(lambda: not run("squeue", "--noheader"), 60)
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait(30)


def submit(slurm, corpus, tmp_path, steps):
    arguments = ["tiny", "--corpus", corpus.folder, "--out", tmp_path / "run", *words(BRIEF | {"train.steps": steps})]
    job = slurm("sbatch", "--parsable", "--ntasks=2", f"--output={tmp_path}/log", "launch/train_gan.sbatch", *arguments)
    return job, lambda: slurm("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}")


def test_a_job_is_signalled_requeued_and_finishes(slurm, corpus, tmp_path):
    job, state = submit(slurm, corpus, tmp_path, 90)

    def starts():
        return {line["started_at"] for line in metrics(tmp_path / "run", "gan")}

    # To the ranks, as at the time limit; then to the batch script alone.
    for count, options in enumerate([["--signal=USR1"], ["--signal=TERM", "--batch"]], start=1):
        wait_until(lambda count=count: len(starts()) == count)
        slurm("scancel", *options, job)
        wait_until(lambda: state() == "PENDING")
    wait_until(lambda: state() in ("COMPLETED", "FAILED"), 180)
    assert state() == "COMPLETED", (tmp_path / "log").read_text()
    assert len(starts()) == 3
    assert [(line["step"], line["world_size"]) for line in metrics(tmp_path / "run", "gan")] == [
        (n + 1, 2) for n in range(90)
    ]


def test_a_cancelled_job_saves_and_stays_cancelled(slurm, corpus, tmp_path):
    job, state = submit(slurm, corpus, tmp_path, 10**6)
    wait_until(lambda: metrics(tmp_path / "run", "gan"))
    slurm("scancel", job)
    wait_until(lambda: state() not in ("RUNNING", "COMPLETING"))
    assert state() == "CANCELLED"
    assert (tmp_path / "run" / "checkpoints" / "gan" / f"step-{metrics(tmp_path / 'run')[-1]['step']:09d}").is_dir()


def test_a_study_runs_as_a_chain_of_arrays(slurm, corpus, judged, tmp_path):
    study, out = write_study(tmp_path, judged, runs={"a": {"model.injection": "A"}, "d": {}}), tmp_path / "my 'study'"
    options = f"--slurm=--ntasks=1 --output={tmp_path}/log"
    assert "with 2 tasks" in slurm("megastyle", "study", study, "--corpus", corpus.folder, "--out", out, options)
    wait_until(lambda: not slurm("squeue", "--noheader"), 240)
    assert (out / "report" / "report.html").is_file(), (tmp_path / "log").read_text()
    assert Run(out / "runs" / "a").settings.model.injection == "A"


def test_srun_divides_an_evaluation(slurm, run, corpus, judged, tmp_path):
    options = ["--corpus", corpus.folder, "--out", tmp_path / "report", *words(judged), "strengths=[]"]
    assert slurm("srun", "--ntasks=2", "--kill-on-bad-exit", "megastyle", "evaluate", run, *options).count("Wrote") == 1


def test_a_task_of_an_array_saves_on_term_and_requeues_alone(slurm, corpus, tmp_path):
    train = ["megastyle", "train", "tiny", "--srun", "--corpus", str(corpus.folder), *words(BRIEF)]
    train += ["train.steps=1000000", "--out", str(tmp_path / "run")]
    # The last task, whose id is the array's, trains. The other ends at once, and must not run again.
    script = f'if [ "$1" = 1 ]; then exec {shlex.join(train)}; else echo >> {tmp_path}/ended; fi'
    given = ("test", 2, ["sh", "-c", script, "sh"], ["--ntasks=1", f"--output={tmp_path}/log"], None)
    job = slurm(sys.executable, "-c", f"from megastyle.parallel.slurm import *; print(submit_array(*{given!r}))")
    wait_until(lambda: metrics(tmp_path / "run", "gan"))
    slurm("scancel", "--signal=TERM", "--batch", f"{job}_1")
    wait_until(lambda: any(line["started_at"] for line in metrics(tmp_path / "run", "gan")))
    assert (tmp_path / "ended").read_text() == "\n"
    slurm("scancel", job)
    wait_until(lambda: not slurm("squeue", "--noheader"))


def test_an_array_prepares_one_corpus(slurm, corpus, tokenizer_folder, tmp_path):
    line = shlex.join(map(str, ["env", "PART_SECONDS=0.2", *command(tmp_path, tokenizer_folder)]))
    slurm("sbatch", "--array=1-3", f"--output={tmp_path}/log%a", "--wrap", line)
    wait_until(lambda: not slurm("squeue", "--noheader"))
    assert all("holds 5 styles" in (tmp_path / f"log{task}").read_text() for task in (1, 2, 3))
    check_shared_work(tmp_path, corpus, 3)
