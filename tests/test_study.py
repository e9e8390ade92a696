import json

import pytest
import yaml

from megastyle.checkpoint.run import Run
from megastyle.config.study import STUDIES, load_study
from megastyle.study.plan import Plan
from tests.helpers import BRIEF, cli, metrics


def write_study(folder, judged, **fields):
    study = {"recipe": "tiny", "settings": BRIEF | {"train.steps": 2}, "evaluation": judged | {"strengths": [1]}}
    (folder / "study.yaml").write_text(yaml.safe_dump(study | fields, sort_keys=False))
    return folder / "study.yaml"


def test_a_study_shares_its_stages_chooses_by_distance_and_resumes(corpus, judged, tmp_path, capsys):
    study = write_study(
        tmp_path,
        judged,
        runs={"d": {}, "no-style": {"generator": {"style_weight": 0}}},
        baselines=["general", "prompt", "per-style", "label"],
        curves=["d"],
        grid=[[{"generator.optimizer.lr": 0.001}, {"generator.optimizer.lr": 0.5}]],
        pilot_steps=2,
    )
    command, runs = ["study", study, "--corpus", corpus.folder, "--out", tmp_path / "out"], tmp_path / "out" / "runs"
    assert "builds on shared" in cli(capsys, *command, "--phase", "runs", "--task", 0, status=2)
    assert "runs 8" in cli(capsys, *command, "--phase", "runs", "--task", 8, status=2)
    cli(capsys, *command, "--phase", "shared")
    assert "no winner yet" in cli(capsys, *command, "--phase", "runs", "--task", 0, status=2)
    printed = cli(capsys, *command)

    grid = json.loads((tmp_path / "out" / "grid.json").read_text())
    distances = [pilot["frechet"] for pilot in grid["pilots"]]
    assert len(set(distances)) == 2
    assert Run(runs / "d").settings.generator.optimizer.lr == [0.001, 0.5][distances.index(min(distances))]
    assert {line["stage"] for name in ("d", "no-style", "label") for line in metrics(runs / name)} == {"gan"}
    specialists = [Run(folder) for folder in sorted(runs.glob("per-style/*"))]
    assert [run.settings.data.styles for run in specialists] == [(style,) for style in corpus.styles]
    assert len({run.require("teacher").fingerprint for run in specialists}) == 5

    rows = json.loads((tmp_path / "out" / "report" / "report.json").read_text())["systems"]
    assert [row["name"] for row in rows] == [
        "d",
        "d, strength 1",
        "no-style",
        "general",
        "prompt",
        "per-style",
        "label",
    ]
    assert rows[2]["without"] == ["style"]
    assert len({tuple(row["texts"]) for row in rows}) == len(rows)

    def kept():
        return {
            path: path.stat().st_mtime_ns for kind in ("results/*", "*.safetensors") for path in tmp_path.rglob(kind)
        }

    before = kept()
    assert cli(capsys, *command[:-1], runs / "..").splitlines()[:-1] == printed.splitlines()[:-1]
    assert kept() == before

    # Longer training keeps the winner, whatever the pilots would score now, and outgrows the specialists.
    cli(capsys, *command, "train.steps=10", "evaluation.seed=1")
    assert json.loads((tmp_path / "out" / "grid.json").read_text()) == grid
    assert metrics(runs / "d")[-1]["step"] == 10
    assert [metrics(folder)[-1]["step"] for folder in sorted(runs.glob("per-style/00*"))] == [1, 2]


@pytest.mark.parametrize("name", [path.stem for path in sorted(STUDIES.glob("*.yaml"))])
def test_shipped_studies_are_valid(name, corpus, tmp_path):
    plan = Plan(load_study(name, {"train.steps": 7, "evaluation.requests": 8}), corpus, tmp_path)
    assert len(plan.pilots()) == (24 if name.startswith("paper") else 0)
    assert (plan.runs({})[0].settings.train.steps, plan.study.evaluation.requests) == (7, 8)


def test_a_run_with_its_own_teacher_has_its_own_comparator(corpus, judged, tmp_path):
    study = write_study(tmp_path, judged, runs={"own": {"teacher.run": None, "teacher.steps": 3}})
    (planned,) = Plan(load_study(study, {}), corpus, tmp_path).runs({})
    assert (planned.settings.teacher.steps, planned.settings.comparator.run) == (3, None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"model.injecton": "A"}, "Did you mean 'model.injection'"), ({"teacher.steps": 9}, "add `teacher.run: null`")],
)
def test_a_mistake_in_any_run_shows_before_training(changes, message, corpus, judged, tmp_path, capsys):
    study = write_study(tmp_path, judged, runs={"fine": {}, "wrong": changes})
    assert message in cli(capsys, "study", study, "--corpus", corpus.folder, "--out", tmp_path / "out", status=2)
    assert not (tmp_path / "out").exists()
