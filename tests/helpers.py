import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from megastyle.checkpoint.run import Run
from megastyle.cli.main import main
from megastyle.demo.corpus import TEXTS
from megastyle.parallel.launcher import free_port

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
FP32 = {"train.precision": "fp32"}
BRIEF = FP32 | {"teacher.steps": 2, "comparator.steps": 2, "train.steps": 4}
LIVELY = FP32 | {
    "teacher.steps": 60,
    "teacher.optimizer.lr": 0.01,
    "train.steps": 40,
    "generator.optimizer.lr": 0.01,
    "generator.label_weight": 1.0,
}
# Child processes are CPU ranks on the loopback interface, whatever the host has.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in ("LOCAL_RANK", "DS_ACCELERATOR")} | {
    "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
}


def words(settings):
    return [f"{key}={value}" for key, value in settings.items()]


def execute(*command, cwd=ROOT, env=None, status=0):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=ENVIRONMENT | (env or {}), capture_output=True, text=True, timeout=900
    )
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


def start(*command, log):
    with log.open("w") as file:
        return subprocess.Popen(list(map(str, command)), cwd=ROOT, env=ENVIRONMENT, stdout=file, stderr=file)


def torchrun(ranks):
    return ["torchrun", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def cli(capsys, *arguments, status=0):
    """Runs a command in this process. Returns what it printed, or its error."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as exit_:
        main([str(argument) for argument in arguments])
    printed = capsys.readouterr()
    assert exit_.value.code == status, printed.err
    return printed.err if status else printed.out


def read_lines(path):
    """Whole lines only, since a job may be writing the file."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


DOCUMENTS = {style: [line["text"] for line in read_lines(TEXTS / f"{style}.jsonl")] for style in ("legal", "verse")}
RECORDS = [{"style": style, "text": text} for style, texts in DOCUMENTS.items() for text in texts]


def write_folders(root, documents=DOCUMENTS, encode=str.encode):
    for style, texts in documents.items():
        (root / style).mkdir(parents=True)
        for number, text in enumerate(texts):
            (root / style / f"{number:02d}.txt").write_bytes(encode(text))
    return root


def texts_of(corpus, split):
    """Each style's documents, put together again from their paragraphs."""
    return {
        corpus.styles[style]: [
            corpus.tokenizer.decode([t for n in range(len(own.span(d))) for t in corpus.paragraph(shard, row + n)[0]])
            for d, (shard, row) in enumerate(zip(own.shards, own.rows, strict=True))
        ]
        for style, own in corpus.documents(split).items()
    }


def metrics(run, stage=None):
    return [line for line in read_lines(run / "metrics.jsonl") if stage in (None, line["stage"])]


def steps_logged(run):
    return [(line["stage"], line["step"]) for line in metrics(run)]


def saved_tensors(run, stage="gan"):
    checkpoint = Run(run).require(stage)
    return {**checkpoint.tensors("weights"), **checkpoint.tensors("optimizer")}


def assert_identical(run, other):
    for stage in ("teacher", "comparator", "gan"):
        torch.testing.assert_close(saved_tensors(run, stage), saved_tensors(other, stage), rtol=0, atol=0)
    assert steps_logged(run) == steps_logged(other)


def assert_same_curves(run, reference, tolerance=1e-4):
    assert steps_logged(run) == steps_logged(reference)
    for line, wanted in zip(metrics(run), metrics(reference), strict=True):
        compared = [name for name in wanted if "loss/" in name or name.startswith("grad_norm/")]
        assert compared
        for name in compared:
            assert line[name] == pytest.approx(wanted[name], abs=tolerance), (name, line["stage"], line["step"])


def randomize(*networks, std=0.2):
    """Moves every weight off its start, where zeros and ones would hide mistakes."""
    with torch.no_grad():
        for parameter in torch.nn.ModuleList(networks).parameters():
            parameter += std * torch.randn_like(parameter)
