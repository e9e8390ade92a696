"""A study: the runs to compare, and how to choose their settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from megastyle.config.evaluation import Evaluation
from megastyle.config.recipes import RECIPES, find_recipe, flatten, read_layers, validate
from megastyle.config.settings import Section

STUDIES = RECIPES / "studies"
Overrides = dict[str, Any]
RunName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.+-]*$")]


class Study(Section):
    recipe: str = "miniature"
    """What every run starts from."""
    settings: Overrides = Field(default={})
    """Changes to that recipe, for every run."""
    runs: dict[RunName, Overrides] = Field(default={})
    """Each run's name, and its own changes."""
    baselines: tuple[Literal["general", "prompt", "per-style", "label"], ...] = ()
    """The teacher; the teacher after the reference; a GPT-2 for each style; the style-label token."""
    curves: tuple[str, ...] = ()
    """The runs that are also judged at `evaluation.strengths`."""
    grid: tuple[Annotated[tuple[Overrides, ...], Field(min_length=1)], ...] = ()
    """Lists of alternatives. Every combination gets a pilot run, and the lowest Frechet distance wins."""
    pilot_steps: PositiveInt = 100
    """The steps of a pilot run."""
    evaluation: Evaluation = Evaluation(code_only=True)


def load_study(name: str | Path, overrides: Mapping[str, Any]) -> Study:
    """Overrides with keys of a recipe, such as `train.steps`, go to `settings`."""
    path = find_recipe(name, Path(), STUDIES)
    fields: dict[str, Any] = {}
    evaluation: Overrides = {"code_only": True}
    settings: Overrides = {}
    for layer in read_layers(path, STUDIES):
        for key, value in layer.items():
            if key in ("evaluation", "settings") and isinstance(value, dict):
                (evaluation if key == "evaluation" else settings).update(flatten(value))
            else:
                fields[key] = value
    if (path.parent / str(fields.get("recipe"))).is_file():
        fields["recipe"] = str(path.parent / fields["recipe"])
    for key, value in overrides.items():
        if key.startswith("evaluation."):
            evaluation[key.removeprefix("evaluation.")] = value
        else:
            (fields if key in Study.model_fields else settings)[key] = value
    judged = [(f"evaluation.{key}", value) for key, value in evaluation.items()]
    return validate(Study, [("settings", settings), *judged, *fields.items()])
