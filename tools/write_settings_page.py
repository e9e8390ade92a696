"""Prints docs/settings.md from the settings' schema: python tools/write_settings_page.py > docs/settings.md"""

import json
from collections.abc import Iterator

from pydantic import BaseModel

from megastyle.config.datasets import Holdout, Join, Source
from megastyle.config.evaluation import Evaluation, SentenceEvaluation
from megastyle.config.settings import Optimizer, Settings
from megastyle.config.study import Study

INTRODUCTION = """\
# Settings

A recipe is a YAML file with these sections. `extends: small` starts it from another recipe, and `key=value` on the
command line overrides it. A run's `config.yaml` is a recipe too. Defaults are the paper's wherever it gives a value;
[paper.md](paper.md) says which are ours. The last tables are the keys of [`evaluate` and `study`](evaluation.md),
and of [data sets](datasets.md).
`tools/write_settings_page.py` writes this page."""


def rows(section: BaseModel, prefix: str) -> Iterator[str]:
    for name, field in type(section).model_fields.items():
        value, key = getattr(section, name), f"{prefix}.{name}".lstrip(".")
        if isinstance(value, Optimizer):
            yield f"| `{key}` | `lr: {value.lr}` | See [optimizer](#optimizer). |"
        elif isinstance(value, Evaluation):
            yield f"| `{key}` | `code_only: true` | See [evaluate](#evaluate). |"
        elif isinstance(value, BaseModel):
            yield from [f"| `{key}` | | {field.description} |"] if field.description else []
            yield from rows(value, key)
        else:
            yield f"| `{key}` | `{json.dumps(value)}` | {field.description} |"


if __name__ == "__main__":
    print(INTRODUCTION)
    tables = [(title, section, title) for title, section in [*Settings(), ("optimizer", Optimizer())]]
    tables += [
        ("evaluate", Evaluation(), ""),
        ("evaluate, on sentences", SentenceEvaluation(), ""),
        ("study", Study(), ""),
    ]
    tables += [
        ("a data set's source", Source.model_construct(join=Join()), ""),
        ("a data set's hold-out", Holdout(), "holdout"),
    ]
    for title, section, prefix in tables:
        print(f"\n## {title}\n\n| key | default | meaning |\n| --- | --- | --- |", *rows(section, prefix), sep="\n")
