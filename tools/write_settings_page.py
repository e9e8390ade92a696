"""Prints docs/settings.md from the settings' schema: python tools/write_settings_page.py > docs/settings.md"""

import json
from collections.abc import Iterator

from pydantic import BaseModel

from megastyle.config.settings import Optimizer, Settings

INTRODUCTION = """\
# Settings

A recipe is a YAML file with these sections. `extends: small` starts it from another recipe, and `key=value` on the
command line overrides it. A run's `config.yaml` is a recipe too. Defaults are the paper's wherever it gives a value;
[paper.md](paper.md) says which are ours. `tools/write_settings_page.py` writes this page."""


def rows(section: BaseModel, prefix: str) -> Iterator[str]:
    for name, field in type(section).model_fields.items():
        value, key = getattr(section, name), f"{prefix}.{name}"
        if isinstance(value, Optimizer):
            yield f"| `{key}` | `lr: {value.lr}` | See [optimizer](#optimizer). |"
        elif isinstance(value, BaseModel):
            yield f"| `{key}` | | {field.description} |"
            yield from rows(value, key)
        else:
            yield f"| `{key}` | `{json.dumps(value)}` | {field.description} |"


if __name__ == "__main__":
    print(INTRODUCTION)
    for title, section in [*Settings(), ("optimizer", Optimizer())]:
        print(f"\n## {title}\n\n| key | default | meaning |\n| --- | --- | --- |", *rows(section, title), sep="\n")
