"""From a recipe and `key=value` overrides to checked settings."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from megastyle.config.settings import Settings
from megastyle.errors import UsageError, suggest

RECIPES = Path(__file__).parent.parent / "configs"


def load_settings(recipe: str | Path, overrides: Mapping[str, Any] | None = None) -> Settings:
    """`recipe` is a YAML file or a shipped recipe's name; `overrides` has dotted keys."""
    tree: dict[str, Any] = {}
    for key, value in _read_recipe(_find(recipe, Path())):
        _assign(tree, key, value)
    for key, value in flatten(overrides or {}):
        if key.startswith("model.gpt2.") and isinstance(name := dict(flatten(tree)).get("model.gpt2"), str):
            raise UsageError(f"{key} cannot be set: {name} has its own size. Start from tiny or paper-3style instead.")
        _assign(tree, key, str(value) if isinstance(value, Path) else value)
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        raise UsageError(" ".join(_explain(problem) for problem in error.errors())) from error


def parse_overrides(words: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not (key and equals):
            raise UsageError(f"'{word}' is not a setting. Write key=value, as in train.steps=100.")
        overrides[key] = _parse_yaml(value, f"The value of {key}")
    return overrides


def dump_settings(settings: Settings) -> str:
    return yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _find(recipe: str | Path, folder: Path) -> Path:
    shipped = {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}
    if (folder / recipe).is_file():
        return (folder / recipe).resolve()
    if str(recipe) in shipped:
        return shipped[str(recipe)]
    raise UsageError(f"The recipe '{recipe}' is neither a file nor one of: {', '.join(shipped)}.")


def _read_recipe(path: Path, extended_by: tuple[Path, ...] = ()) -> list[tuple[str, Any]]:
    if path in extended_by:
        raise UsageError(f"{path} extends itself. Remove one `extends` line.")
    tree = _parse_yaml(path.read_bytes(), str(path))
    if not isinstance(tree, dict):
        raise UsageError(f"{path} is not a recipe. It should hold sections such as `train:`.")
    base = tree.pop("extends", None)
    inherited = _read_recipe(_find(str(base), path.parent), (*extended_by, path)) if base else []
    return [*inherited, *flatten(tree)]


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise UsageError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from error


def _assign(tree: dict[str, Any], key: str, value: Any) -> None:
    *sections, leaf = key.split(".")
    for section in sections:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    tree[leaf] = value


def _explain(problem: Any) -> str:
    key = ".".join(str(part) for part in problem["loc"] if not str(part).startswith("<"))
    if problem["type"] != "extra_forbidden":
        return f"The setting {key} cannot be {problem['input']!r}: {problem['msg'].removeprefix('Value error, ')}."
    unknown = next((name for name, _ in flatten({key: problem["input"]})), key)
    known = [name for name, _ in flatten(Settings().model_dump())]
    return f"There is no setting '{unknown}'. {suggest(unknown, [*known, 'model.gpt2'])}"
