"""Plausible mistakes across the commands and the API. Each gets its cause and a remedy, and loses nothing."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import megastyle
from tests.helpers import BRIEF, ENVIRONMENT, cli, write_folders, write_lines

FILES = {
    "example.txt": "The moon is on the sea tonight.",
    "twice.yaml": "train: {steps: 2}\ntrain: {seed: 3}",
    "tabs.yaml": "train:\n\tsteps: 2",
    "unspaced.yaml": "train:\n  steps:2",
    "extend.yaml": "extend: tiny",
    "study.yaml": "run: {a: {}}",
}
TRAIN, GENERATE = "train --corpus corpus --out new", "generate run --context Hello"
COMMANDS = {
    f"{TRAIN} twice.yaml": "line 2: 'train' stands twice",
    f"{TRAIN} tabs.yaml": "Indent with spaces",
    f"{TRAIN} unspaced.yaml": "with a space",
    f"{TRAIN} extend.yaml": "Did you mean 'extends'",
    f"{TRAIN} run": "Its recipe is run/config.yaml",
    f"{TRAIN} tiny --steps 5": "write key=value",
    f"{TRAIN} tiny steps=5": "or 'train.steps'",
    f"{TRAIN} tiny optimizer.lr=1": "or 'generator.optimizer.lr'",
    f"{TRAIN} tiny data.styles=legal,verse": "it is a list",
    "train tiny corpus new": "follow --corpus and --out",
    "study study.yaml --corpus corpus --out new": "Did you mean 'runs'",
    f"{GENERATE} --reference 'Once upon a time'": "takes the names of files",
    f"{GENERATE} --reference exampel.txt": "There is no file exampel.txt",
    f"{GENERATE} --reference texts": "is a folder",
    "generate run --context example.txt --reference example.txt": "takes the text itself",
    "generate --context Hello --reference example.txt run": "It goes first",
    "generate corpus --context Hello": "is a corpus, not a model",
    "generate run/checkpoints/gan/step-000000040 --context Hello": "Name the run's own folder",
    "generate run --input named.jsonl": "is a file's name",
    "generate run --input plural.jsonl": "The style goes in 'reference'",
    "generate run --input named.jsonl --out answers.csv": "End --out in .jsonl",
    "export run --out run": "Choose another --out.",
    "prepare corpus --out new": "Name the texts themselves",
    "prepare texts --out new --style-field author": "Text files have no fields",
    "prepare texts --out new --tokenizer sentencepeice": "Did you mean 'sentencepiece'",
}
CALLS = {
    "The options are": lambda model: model.generate("At dawn", "The sea.", max_tokens=5),
    "a whole number": lambda model: model.generate("At dawn", "The sea.", max_new_tokens=3.5),
    "True or False": lambda model: model.generate("At dawn", "The sea.", code_only="false"),
    "give its content": lambda model: model.generate("At dawn", Path("example.txt")),
    "is a file's name": lambda model: megastyle.export("run", "new", reference="example.txt"),
    "A request is a pair": lambda model: model.generate_many(["Hi", "Yo"]),
    "model.encode": lambda model: megastyle.StyleCode.blend(["The sea.", "The sky."]),
    "no device": lambda model: megastyle.load("run", device="cuda:99"),
    "in a dictionary": lambda model: megastyle.train("tiny", "corpus", "new", ["train.steps=1"]),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, corpus, run):
    folder = tmp_path_factory.mktemp("mistakes")
    write_folders(folder / "texts")
    shutil.copytree(corpus.folder, folder / "corpus")
    shutil.copytree(run, folder / "run")
    for name, content in FILES.items():
        (folder / name).write_text(content)
    write_lines(folder / "named.jsonl", [{"context": "Hello", "reference": "example.txt"}])
    write_lines(folder / "plural.jsonl", [{"context": "Hello", "references": ["The sea."]}])
    return folder


@pytest.fixture
def unchanged(folder, monkeypatch):
    monkeypatch.chdir(folder)
    before = set(folder.rglob("*"))
    yield
    assert set(folder.rglob("*")) == before


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_names_cause_and_remedy(line, unchanged, capsys, caplog):
    assert COMMANDS[line] in cli(capsys, *shlex.split(line), status=2) + caplog.text


@pytest.mark.parametrize("message", CALLS)
def test_a_call_names_cause_and_remedy(message, unchanged, model):
    with pytest.raises(megastyle.UsageError, match=message):
        CALLS[message](model)


def test_a_tilde_is_the_home_folder_wherever_the_shell_leaves_it(corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    megastyle.train("tiny", corpus.folder, "~/first", BRIEF)
    cli(capsys, "train", "tiny", "--corpus", corpus.folder, "--out=~/second", "teacher.run=~/first", "train.steps=1")
    assert megastyle.load("~/second").generator
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_corpora_and_runs_among_the_texts_are_no_styles(tmp_path, run, tokenizer_folder):
    texts = write_folders(tmp_path / "texts")
    first = megastyle.prepare(texts, texts / "corpus", tokenizer=tokenizer_folder)
    shutil.copytree(run, texts / "studies" / "mine" / "runs" / "general")
    assert megastyle.prepare(texts, texts / "again", tokenizer=tokenizer_folder).fingerprint == first.fingerprint


def test_a_run_of_another_corpus_is_scored_with_a_warning(tmp_path, run, prepare, judged):
    other = prepare(write_folders(tmp_path / "texts"))
    report = megastyle.evaluate(run, other.folder, tmp_path / "report", judged | {"strengths": [], "judge.steps": 1})
    assert "another corpus" in report["systems"][0]["warning"]
    assert "another corpus" in (tmp_path / "report" / "report.html").read_text()


def test_output_that_nobody_reads_ends_quietly(corpus):
    command = [sys.executable, "-m", "megastyle", "inspect", corpus.folder, "--json"]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
