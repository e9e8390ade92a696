import csv
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import megastyle
from megastyle.config.evaluation import Evaluation
from megastyle.config.recipes import validate
from megastyle.evaluation.cases import draw_cases, draw_other_real_texts
from megastyle.evaluation.style_examination import StyleExamination
from tests.helpers import BRIEF, cli, execute, read_lines, torchrun, words, write_lines

HOSTILE = '=1+1 </p><script>alert("$x^$")</script> & <img src=x onerror=y>'


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory, run, corpus, judged):
    """A run, and files in which each answer is its reference's opening, is hostile, or is empty."""
    folder = tmp_path_factory.mktemp("evaluated")
    megastyle.evaluate([], corpus.folder, folder / "report", judged)
    requests = read_lines(folder / "report" / "requests.jsonl")
    answers = {"copier": lambda each: each["reference"], "_<b>$a_$": lambda each: HOSTILE, "mute": lambda each: ""}
    files = [
        write_lines(folder / f"{name}.jsonl", [{"id": each["id"], "text": answer(each)} for each in requests[::-1]])
        for name, answer in answers.items()
    ]
    report = megastyle.evaluate([run, *files], corpus.folder, folder / "report", judged | {"strengths": [1.5]})
    return folder / "report", report, {row["name"]: row for row in report["systems"]}


def value(row, score):
    return row["scores"][score]["value"]


def test_requests_are_held_out_balanced_and_across_styles(corpus, judged):
    cases = draw_cases(corpus, validate(Evaluation, judged.items()))

    def styles_holding(text, split):
        parts = corpus.documents(split).items()
        return {corpus.styles[s] for s, own in parts for n in range(len(own.ends)) if text in corpus.text(own, n, 99)}

    assert [case.style for case in cases] == [style for style in corpus.styles for _ in range(8)]
    for first, second in zip(cases[::2], cases[1::2], strict=True):
        assert first.context == second.context
        assert first.reference != second.reference
        assert styles_holding(first.context, "test") - {first.style}
        assert styles_holding(first.reference, "test") == styles_holding(first.real, "test") == {first.style}
        assert not styles_holding(first.reference, "train")
    for case, other in zip(
        cases, draw_other_real_texts(corpus, validate(Evaluation, judged.items()), cases), strict=True
    ):
        assert styles_holding(other, "train") == {case.style}
        assert not styles_holding(other, "test")


@torch.no_grad()
def test_fluency_and_diversity_are_those_of_transformers(evaluated, judged):
    _, report, rows = evaluated
    tokenizer, model = (kind.from_pretrained(judged["judge.model"]) for kind in (AutoTokenizer, AutoModelForCausalLM))
    losses, means = [], []
    for case in report["cases"]:
        context, text = tokenizer.encode(case["context"]), tokenizer.encode(case["reference"])[:16]
        loss = model(torch.tensor([context + text]), labels=torch.tensor([[-100] * len(context) + text])).loss
        losses += [float(loss)] * len(text)
        means.append(model.transformer(torch.tensor([text]))[0][0].mean(0).numpy())
    assert value(rows["copier.jsonl"], "fluency") == pytest.approx(10.83 - np.mean(losses), abs=1e-4)
    wanted = np.linalg.norm(np.array(means[::2]) - np.array(means[1::2]), axis=1).mean()
    assert value(rows["copier.jsonl"], "diversity") == pytest.approx(wanted, abs=1e-4)


def test_copying_and_silence_show_in_the_scores(evaluated):
    _, report, rows = evaluated
    assert value(rows["copier.jsonl"], "copied4") == 100 > 10 > value(report["real"], "copied4")
    assert value(rows["copier.jsonl"], "novelty") < 1e-3 < report["bounds"]["novelty"][0]
    assert value(rows["mute.jsonl"], "style") == 0
    assert rows["mute.jsonl"]["scores"]["fluency"] is None


def test_style_scores_count_the_classifiers_verdicts(evaluated, corpus, judged):
    folder, report, rows = evaluated
    judges = StyleExamination(corpus, validate(Evaluation, judged.items()), folder, None).scorer.judges
    logits = np.array([judges.style_logits([judges.read(case["real"])])[0] for case in report["cases"]])
    wanted = np.array([[case["style"] == style for style in corpus.styles] for case in report["cases"]])
    assert value(report["real"], "style") == pytest.approx(100 * (logits[wanted] > 0).mean())
    assert value(report["real"], "named") == pytest.approx(100 * np.trace(report["real"]["confusion"]) / 40)
    accuracy = np.mean(list(report["classifier_accuracy"].values()))
    assert accuracy == pytest.approx(50 * ((logits[wanted] > 0).mean() + (logits[~wanted] <= 0).mean()))
    assert accuracy > 60
    assert list(rows)[:3] == ["run", "run, code only", "run, strength 1.5"]
    assert len({tuple(row["texts"]) for row in rows.values()}) == len(rows)


def test_the_page_is_self_contained_and_keeps_text_as_text(evaluated):
    tags, links, texts, parser = set(), [], [], HTMLParser()
    parser.handle_starttag = lambda tag, found: (
        tags.add(tag),
        links.extend(v for k, v in found if k in ("src", "href")),
    )
    parser.handle_data = texts.append
    parser.feed((evaluated[0] / "report.html").read_text())
    assert not tags & {"script", "link", "a"}
    assert [link.partition(",")[0] for link in links] == ["data:image/svg+xml;base64"] * 2
    assert {"_<b>$a_$.jsonl", evaluated[2]["_<b>$a_$.jsonl"]["texts"][0]} <= set(texts)
    assert "</p>" in evaluated[2]["_<b>$a_$.jsonl"]["texts"][0]


def test_two_ranks_train_the_judges_and_score_as_one_does(evaluated, run, corpus, judged, tmp_path):
    options = ["--corpus", corpus.folder, "--out", tmp_path / "report", "--judges", tmp_path / "judges"]
    execute(*torchrun(2), "-m", "megastyle", "evaluate", run, *options, *words(judged), "strengths=[]")
    found, wanted = json.loads((tmp_path / "report" / "report.json").read_text())["systems"][0], evaluated[2]["run"]
    assert found["texts"] == wanted["texts"]
    for name, estimate in wanted["scores"].items():
        assert found["scores"][name] == pytest.approx(estimate, abs=1e-3)


def test_answers_score_alike_in_a_table_and_in_json(evaluated, corpus, judged, tmp_path):
    answers = [{"id": case["id"], "text": " said the café"} for case in evaluated[1]["cases"]]
    (tmp_path / "a.csv").write_text("id;text\n" + "".join(f"{a['id']};{a['text']}\n" for a in answers), "cp1252")
    files = tmp_path / "a.csv", write_lines(tmp_path / "a.jsonl", answers)
    table, lines = megastyle.evaluate(files, corpus.folder, tmp_path / "report", judged, encoding="cp1252")["systems"]
    assert table["scores"] == lines["scores"]


def test_a_run_that_saves_again_meanwhile_is_judged_at_one_step(corpus, judged, tmp_path):
    def train(**more):
        settings = BRIEF | {"generator.optimizer.lr": 0.1} | {f"train.{key}": value for key, value in more.items()}
        return megastyle.train("tiny", corpus.folder, tmp_path / "run", settings)

    train(steps=1)
    with pytest.raises(megastyle.Stopped):
        train(max_minutes=1e-9)
    examination = StyleExamination(corpus, validate(Evaluation, judged.items()), tmp_path / "report", None)
    row = examination.systems.of_source(str(tmp_path / "run"), "run")[0]
    before = row.write(examination.cases)
    train()
    assert row.write(examination.cases) == before


def test_mistakes_are_named(evaluated, corpus, judged, tmp_path, capsys):
    def error(*arguments, out=tmp_path / "report"):
        return cli(capsys, "evaluate", *words(judged), *arguments, "--corpus", corpus.folder, "--out", out, status=2)

    answers = [{"id": number, "text": "x"} for number in range(41)]
    assert "lacks 1 of 40 answers, first id 0" in error(write_lines(tmp_path / "a.jsonl", answers[1:40]))
    assert "was not made, id 40" in error(write_lines(tmp_path / "a.jsonl", answers))
    assert "line 2 repeats the id 0" in error(write_lines(tmp_path / "a.jsonl", answers[:1] * 2))
    assert "Did you mean 'requests'" in error("request=5")
    assert "no folder" in error(tmp_path / "missing")
    assert "is not a report" in error(out=tmp_path)


def test_questionnaires_are_blind_and_their_answers_are_scored(evaluated, tmp_path, capsys):
    cli(capsys, "questionnaire", evaluated[0], "--out", tmp_path / "asked", "--questions", 6)
    key = json.loads((tmp_path / "asked" / "key.json").read_text())["questions"]
    assert {question["answer"] for question in key.values()} == {"A", "B"}
    for path in (tmp_path / "asked").glob("*.csv"):
        rows = list(csv.reader(path.open(encoding="utf-8-sig", newline="")))
        assert len(rows) == 1 + 6 * 5
        assert not any(cell.lstrip().startswith("=") or "copier" in cell for row in rows for cell in row)
        # As a spreadsheet saves it. Only the copier's questions are answered rightly, and the mute's not at all.
        with (tmp_path / path.name).open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file, delimiter=";")
            writer.writerows([["My answers"], [], [" ID", *rows[0][1:-1], "Answer "]])
            for row in rows[1:]:
                right, system = key[row[0]]["answer"], key[row[0]]["system"]
                answer = {"copier.jsonl": f" {right.lower()}", "mute.jsonl": ""}.get(system, "AB".replace(right, ""))
                writer.writerows([[*row[:-1], answer], [""] * 6])
    shutil.copy(tmp_path / "fluency.csv", tmp_path / "second-person.csv")
    found = json.loads(cli(capsys, "questionnaire", tmp_path / "asked", "--json", "--answers", *tmp_path.glob("*.csv")))
    assert (len(found["scores"]), found["unanswered"]) == (3 * 4, 4 * 6)
    for row in found["scores"]:
        assert row["right"]["value"] == 100 * (row["system"] == "copier.jsonl")
        assert row["answers"] == (12 if row["study"] == "fluency" else 6)

    for line, message in [(f"{next(iter(key))},maybe", "line 2: the answer is 'maybe'"), ("q1,A", "is no question")]:
        (tmp_path / "bad.csv").write_text(f"id,answer\n{line}\n")
        assert message in cli(capsys, "questionnaire", tmp_path / "asked", "--answers", tmp_path / "bad.csv", status=2)
