"""From a recipe and `key=value` overrides to checked settings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from megastyle.config.problems import explain_problem
from megastyle.config.settings import Section, Settings
from megastyle.config.strict_yaml import parse_yaml
from megastyle.errors import UsageError
from megastyle.files import user_path

RECIPES = Path(__file__).parent.parent / "configs"
AnySection = TypeVar("AnySection", bound=Section)


def load_settings(recipe: str | Path, overrides: Mapping[str, Any] | None = None) -> Settings:
    """`recipe` is a YAML file or a shipped recipe's name; `overrides` has dotted keys."""
    entries = [entry for layer in read_layers(find_recipe(recipe, Path())) for entry in flatten(layer)]
    for key, value in flatten(overrides or {}):
        if key.startswith("model.gpt2.") and isinstance(name := dict(flatten(_nest(entries))).get("model.gpt2"), str):
            raise UsageError(f"{key} cannot be set: {name} has its own size. Start from tiny or paper-3style instead.")
        entries.append((key, value))
    return validate(Settings, entries)


def validate(schema: type[AnySection], entries: Iterable[tuple[str, Any]]) -> AnySection:
    """`entries` have dotted keys, and later ones win."""
    try:
        return schema.model_validate(_nest((key, _with_plain_path(value)) for key, value in entries))
    except ValidationError as error:
        raise UsageError(" ".join(explain_problem(problem, schema) for problem in error.errors())) from error


def parse_overrides(words: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not (key and equals):
            raise UsageError(
                f"'{word}' is not a setting. Write key=value, as in train.steps=100. Folders follow --corpus and --out."
            )
        overrides[key] = parse_yaml(value, f"The value of {key}")
    return overrides


def without_effect(settings: Settings, keys: Iterable[str]) -> list[str]:
    """Those of `keys` that belong to the other kind of model."""
    if not settings.sentences.method:
        return [key for key in keys if key.startswith("sentences.") and key != "sentences.method"]
    of_style = ("model.", "teacher.", "comparator.", "generator.", "data.context_tokens")
    return [
        key for key in keys if key.startswith(of_style) and not key.startswith(("model.dropout", "generator.optim"))
    ]


def dump_settings(settings: Settings) -> str:
    return yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(tree, Mapping):
        raise UsageError('Settings go in a dictionary, as in {"train.steps": 100}.')
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def find_recipe(recipe: str | Path, folder: Path, shipped_in: Path = RECIPES) -> Path:
    shipped = {path.stem: path for path in sorted(shipped_in.glob("*.yaml"))}
    if (path := folder / user_path(recipe)).is_file():
        return path.resolve()
    if str(recipe) in shipped:
        return shipped[str(recipe)]
    if (path / "config.yaml").is_file():
        raise UsageError(f"{recipe} is a run, not a recipe. Its recipe is {Path(recipe, 'config.yaml')}.")
    raise UsageError(f"The recipe '{recipe}' is neither a file nor one of: {', '.join(shipped)}.")


def read_layers(path: Path, shipped_in: Path = RECIPES, extended_by: tuple[Path, ...] = ()) -> list[dict[str, Any]]:
    """A YAML file's content, after that of the files that it extends."""
    if path in extended_by:
        raise UsageError(f"{path} extends itself. Remove one `extends` line.")
    tree = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(tree, dict):
        raise UsageError(f"{path} is not a recipe. It should hold sections such as `train:`.")
    if not (base := tree.pop("extends", None)):
        return [tree]
    return [*read_layers(find_recipe(str(base), path.parent, shipped_in), shipped_in, (*extended_by, path)), tree]


def _with_plain_path(value: Any) -> Any:
    return str(user_path(value)) if isinstance(value, Path) or (isinstance(value, str) and value[:2] == "~/") else value


def _nest(entries: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for key, value in entries:
        *sections, leaf = key.split(".")
        tree = root
        for section in sections:
            if not isinstance(tree.get(section), dict):
                tree[section] = {}
            tree = tree[section]
        tree[leaf] = value
    return root
