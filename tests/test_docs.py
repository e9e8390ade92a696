"""The manual: its commands and its Python run, and what it points to exists."""

import csv
import re
import shlex
import shutil
import sys
from argparse import ArgumentParser
from pathlib import Path

import pytest
import yaml

import megastyle
from megastyle.cli.main import COMMANDS
from megastyle.config.study import load_study
from megastyle.data.tokenizer import GPT2_TOKENIZER
from megastyle.study.plan import Plan
from tests.helpers import BRIEF, DOCUMENTS, ROOT, cli, execute, write_folders, write_lines
from tests.test_sentences import SENTENCES, SMALL

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
# A file in the working folder goes before a shipped recipe of that name. The real ones take half an hour.
STAND_INS = {
    "small": {"extends": "tiny", **BRIEF, "train.batch_size": 4, "train.log_every": 100},
    "salsa-aae": {"extends": str(ROOT / "configs/salsa-aae.yaml"), **SMALL},
    "sentence-lm": {"extends": str(ROOT / "configs/sentence-lm.yaml"), **SMALL},
    "miniature-21style": {"recipe": "small", "runs": {"d": {}}, "evaluation": {"requests": 8, "new_tokens": 8}},
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def commands(page):
    lines = [shlex.split(line, comments=True) for block in blocks(page, "bash") for line in block.splitlines()]
    return [words[1:] for words in lines if words[:1] == ["megastyle"]]


@pytest.fixture(scope="module")
def home(tmp_path_factory, run):
    """A user's folder, with the files that the pages name."""
    folder = tmp_path_factory.mktemp("home")
    write_folders(folder / "texts")
    for name, recipe in STAND_INS.items():
        (folder / name).write_text(yaml.safe_dump(recipe))
    for name in ("example", "poem"):
        (folder / f"{name}.txt").write_text(DOCUMENTS["verse"][0])
    for name in ("sentences", "more", "others", "news", "samples", "real"):
        (folder / f"{name}.txt").write_text("\n".join(SENTENCES))
    write_lines(folder / "requests.jsonl", [{"id": 1, "context": "At dawn", "reference": DOCUMENTS["legal"][0]}])
    megastyle.export(run, folder / GPT2_TOKENIZER, teacher=True)  # A folder goes before a name on the hub.
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        megastyle.prepare("texts", "corpus")
        shutil.copytree(megastyle.train("small", "corpus", "runs/mine"), "runs/other")
    return folder


def answer_questionnaires():
    Path("returned").mkdir(exist_ok=True)
    for path in Path("questions").glob("*.csv"):
        with path.open(encoding="utf-8-sig", newline="") as asked, Path("returned", path.name).open("w") as answered:
            header, *rows = csv.reader(asked)
            csv.writer(answered).writerows([header, *([*row[:-1], "A"] for row in rows)])


@pytest.mark.parametrize(
    "page", ["README.md", "data.md", "scaling.md", "generation.md", "evaluation.md", "sentences.md"]
)
def test_a_pages_commands_run_in_order(page, home, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(home, tmp_path / "home"))
    fewer = ["samples=20", "temperatures=[1]"] if page == "sentences.md" else ["requests=8", "new_tokens=8"]
    assert commands(page)
    for words in commands(page):
        # The dry run of `large` is in test_dry_run.py, with the real tokenizer.
        if "--dry-run" in words or any(word.startswith("--slurm") for word in words):
            continue
        out = Path(words[words.index("--out") + 1]) if "--out" in words else None
        if out and out.is_dir() and words[0] in ("prepare", "train"):
            shutil.rmtree(out)
        expanded = [each for word in words for each in (sorted(Path().glob(word)) if "*" in word else [word])]
        printed = cli(capsys, *expanded, *(fewer if words[0] == "evaluate" else []))
        assert out.exists() if out else printed
        answer_questionnaires()


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_every_command_in_the_manual_parses(page):
    for name, *words in commands(page):
        parser = ArgumentParser(allow_abbrev=False)
        COMMANDS[name].add_arguments(parser)
        assert parser.parse_known_intermixed_args(words)[1] == []


def test_the_python_of_generation_runs(tmp_path):
    write_folders(tmp_path / "texts")
    program = "\n".join(blocks("generation.md", "python"))
    done = execute(sys.executable, "-c", program, cwd=tmp_path, env={"HF_MODULES_CACHE": str(tmp_path / "hf")})
    assert "['The old house stood" in done.stdout


def test_the_example_of_a_study_is_valid(corpus, tmp_path):
    (tmp_path / "study.yaml").write_text(blocks("evaluation.md", "yaml")[0])
    assert len(Plan(load_study(tmp_path / "study.yaml", {}), corpus, tmp_path).pilots()) == 4


@pytest.mark.parametrize("page", PAGES)
def test_links_and_source_files_exist(page):
    text = PAGES[page].read_text()
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        path = PAGES[page].parent / target if target else PAGES[page]
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        assert anchor in ("", *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)), anchor
    for name in re.findall(r"`([\w/]+/\w+\.(?:py|sbatch))`", text):
        assert (ROOT / name).exists() or (ROOT / "megastyle" / name).exists(), name


def test_the_settings_page_is_current():
    assert execute(sys.executable, "tools/write_settings_page.py").stdout == PAGES["settings.md"].read_text()
