"""Each launcher, with CPU ranks on 127.0.0.1."""

import signal
import socket
import sys

import psutil
import pytest

from megastyle.parallel.launcher import free_port
from tests.helpers import BIN, BRIEF, assert_same_curves, execute, metrics, start, torchrun, wait_until, words

SCRIPT = "launch/train_gan.py"
ENDLESS = {"train.steps": 10**6, "train.checkpoint_every": 10**6}


def job(corpus, out, settings=None):
    return ["tiny", "--corpus", corpus.folder, "--out", out, *words(BRIEF | (settings or {}))]


def deepspeed(*options):
    return ["deepspeed", f"--master_port={free_port()}", *options]


@pytest.fixture(scope="module")
def alone(tmp_path_factory, corpus):
    out = tmp_path_factory.mktemp("alone") / "run"
    execute(sys.executable, SCRIPT, *job(corpus, out))
    return out


@pytest.mark.parametrize("launcher", ["flag first", "literal", "hostfile", "mpiexec"])
def test_a_launcher_gives_the_ranks_that_were_asked_for(launcher, corpus, alone, tmp_path):
    if launcher == "mpiexec" and not (BIN / "mpiexec").exists():
        pytest.skip("mpiexec comes with the dev extra, on Linux")
    (tmp_path / "hosts").write_text("127.0.0.1 slots=2\n")
    from_hostfile = f"--hostfile={tmp_path / 'hosts'}", "--no_ssh", "--node_rank=0", "--master_addr=127.0.0.1"
    ranks, command = {
        "flag first": (2, deepspeed("--num_gpus", 2, SCRIPT)),
        "literal": (8, ["deepspeed", SCRIPT, "--num_gpus", 8]),
        "hostfile": (2, deepspeed(*from_hostfile, SCRIPT)),
        "mpiexec": (2, ["mpiexec", "-hosts", "127.0.0.1", "-n", 2, sys.executable, SCRIPT]),
    }[launcher]
    execute(*command, *job(corpus, tmp_path / "run"))
    assert {line["world_size"] for line in metrics(tmp_path / "run")} == {ranks}
    assert_same_curves(tmp_path / "run", alone)


def test_another_number_of_ranks_is_refused_in_one_message(corpus, tmp_path):
    done = execute(*deepspeed("--num_gpus", 2, SCRIPT, "--num_gpus", 4), *job(corpus, tmp_path / "run"), status=2)
    assert done.stderr.count("--num_gpus 4 was given, but deepspeed started 2") == 1
    assert "Traceback" not in done.stderr


def test_a_mistake_found_after_the_ranks_join_is_one_message_too(corpus, alone):
    done = execute(*deepspeed("--num_gpus", 2, SCRIPT), *job(corpus, alone, {"train.seed": 5}), status=2)
    assert done.stderr.count("train.seed was 0 and is now 5") == 1
    assert "Traceback" not in done.stderr


def test_a_port_that_is_taken_is_explained(corpus, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        first_of_two = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_PORT": str(taken.getsockname()[1])}
        done = execute(sys.executable, SCRIPT, *job(corpus, tmp_path / "run"), env=first_of_two, status=2)
    assert "If another job has that port" in done.stderr


def test_with_no_corpus_the_script_trains_on_the_demo_corpus(tmp_path):
    execute(sys.executable, SCRIPT, "tiny", "--out", tmp_path / "run", *words(BRIEF))
    assert "fairytale" in (tmp_path / "run" / "run.json").read_text()


@pytest.fixture
def running(corpus, tmp_path):
    """Starts an endless job and waits until it is in its last stage. Gives the launcher and its ranks."""
    started = []

    def launch(*launcher):
        process = start(*launcher, SCRIPT, *job(corpus, tmp_path / "run", ENDLESS), log=tmp_path / "log")
        started.append(psutil.Process(process.pid))
        wait_until(lambda: metrics(tmp_path / "run", "gan") or process.poll() is not None)
        started.extend(started[0].children(recursive=True))
        ranks = [each for each in started if "RANK" in each.environ()]
        return process, sorted(ranks, key=lambda each: each.environ()["RANK"])

    yield launch
    for process in started:
        if process.is_running():
            process.kill()


def assert_saved_at_its_last_step(run):
    saved = [path.name for path in (run / "checkpoints" / "gan").iterdir()]
    assert saved == [f"step-{metrics(run)[-1]['step']:09d}"]


def ended(ranks):
    return all(not rank.is_running() or rank.status() == psutil.STATUS_ZOMBIE for rank in ranks)


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM])
def test_a_signal_to_one_rank_saves_and_stops_them_all(running, number, tmp_path):
    launcher, ranks = running(*deepspeed("--num_gpus", 2))
    listening = [each for rank in ranks for each in rank.net_connections() if each.status == psutil.CONN_LISTEN]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
    ranks[1].send_signal(number)
    assert launcher.wait(60) == 75
    assert_saved_at_its_last_step(tmp_path / "run")


def test_ending_the_deepspeed_command_saves_and_stops_its_ranks(running, tmp_path):
    launcher, ranks = running(*deepspeed("--num_gpus", 2))
    launcher.send_signal(signal.SIGUSR1)
    wait_until(lambda: ended(ranks), 60)
    assert_saved_at_its_last_step(tmp_path / "run")


def test_a_dead_rank_ends_the_job(running):
    launcher, ranks = running(*torchrun(2))
    ranks[1].kill()
    assert launcher.wait(60) != 0
    assert ended(ranks)
