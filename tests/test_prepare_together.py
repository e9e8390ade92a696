"""However many processes make a corpus, and wherever one is killed, it is the same corpus."""

import json
import os
import signal
import sys

import pytest

import megastyle
from megastyle.demo.corpus import TEXTS
from megastyle.preparing import preparation
from tests.helpers import BIN, RECORDS, cli, execute, write_lines


def command(tmp_path, tokenizer_folder, source=TEXTS):
    options = "--out", tmp_path / "corpus", "--tokenizer", tokenizer_folder, "--max-tokens", 48
    program = sys.executable, "-m", "tests.programs.prepare_in_parts", "prepare", source
    return ["env", f"PARTS_LOG={tmp_path}/parts", *program, *options]


def check_shared_work(tmp_path, corpus, processes):
    """Each part was made once, and nothing but the corpus is left."""
    makers, parts = zip(*map(str.split, (tmp_path / "parts").read_text().splitlines()), strict=True)
    assert len(set(makers)) == processes and len(set(parts)) == len(parts) > 20
    assert json.loads((tmp_path / "corpus" / "corpus.json").read_text())["files"] == corpus.manifest["files"]
    assert not list(tmp_path.glob(".corpus*"))


def test_a_killed_prepare_goes_on_where_it_was(tmp_path, corpus, tokenizer_folder):
    for parts in (3, 10):
        execute(*command(tmp_path, tokenizer_folder), env={"DIE_AFTER": str(parts)}, status=-signal.SIGKILL)
        assert not (tmp_path / "corpus").exists()
    execute(*command(tmp_path, tokenizer_folder))
    check_shared_work(tmp_path, corpus, 3)


def test_parts_of_a_file_that_has_changed_are_not_used(tmp_path, tokenizer_folder, prepare):
    source = write_lines(tmp_path / "a.jsonl", RECORDS)
    execute(*command(tmp_path, tokenizer_folder, source), env={"DIE_AFTER": "3"}, status=-signal.SIGKILL)
    write_lines(source, RECORDS[::-1])
    execute(*command(tmp_path, tokenizer_folder, source))
    wanted = prepare(source, max_tokens=48).manifest["files"]
    assert json.loads((tmp_path / "corpus" / "corpus.json").read_text())["files"] == wanted


@pytest.mark.skipif(not (BIN / "mpiexec").exists(), reason="mpiexec comes with the dev extra, on Linux")
def test_mpi_ranks_share_the_work(tmp_path, corpus, tokenizer_folder):
    ranks = "mpiexec", "-hosts", "127.0.0.1", "-n", 3
    printed = execute(*ranks, *command(tmp_path, tokenizer_folder), env={"PART_SECONDS": "0.2"}).stdout
    check_shared_work(tmp_path, corpus, 3)
    assert printed.count("holds 5 styles") == 1


def test_a_host_with_many_cores_starts_helpers(tmp_path, corpus, tokenizer_folder, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8))
    monkeypatch.setattr(preparation, "PART_CHARACTERS", 2000)
    monkeypatch.setattr(preparation.PartMaker, "_read", lambda self, bundle: False)  # Left to the helper.
    made = megastyle.prepare(TEXTS, tmp_path / "corpus", tokenizer=tokenizer_folder, max_tokens=48)
    assert made.fingerprint == corpus.fingerprint


def test_inspect_shows_sizes_and_pairs_and_finds_an_altered_shard(capsys, prepare):
    corpus = prepare(TEXTS)
    shown = json.loads(cli(capsys, "inspect", corpus.folder, "--json", "--examples", 5))
    assert [own["documents"] for own in shown["styles"].values()] == [24] * 5
    assert len(shown["examples"]) == 5
    for example in shown["examples"]:
        text = json.dumps(example["context"] + example["continuation"], ensure_ascii=False)[1:-1]
        assert text in (TEXTS / f"{example['style']}.jsonl").read_text()
    assert "other style (" in cli(capsys, "inspect", corpus.folder)
    shard = corpus.folder / "shard-00000.arrow"
    shard.write_bytes(shard.read_bytes()[::-1])
    assert f"{shard} does not match its checksum" in cli(capsys, "inspect", corpus.folder, status=2)
