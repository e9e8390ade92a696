"""What pydantic finds wrong with settings, in the words of a recipe."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel

_SECTION = "it holds keys of its own, each written `key: value` with a space"
_SHAPES = {"tuple_type": "it is a list, as in [a, b]", "model_type": _SECTION, "dict_type": _SECTION}


def explain_problem(problem: Any, schema: type[BaseModel]) -> str:
    key, given = ".".join(str(part) for part in problem["loc"] if not str(part).startswith("<")), problem["input"]
    if problem["type"] != "extra_forbidden":
        reason = _SHAPES.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
        return f"The setting {key} cannot be {'so' if isinstance(given, dict) else repr(given)}: {reason}."
    known = [*_keys(schema()), "extends"]
    while given and isinstance(given, dict):
        name, given = next(iter(given.items()))
        key += f".{name}"
    meant = [name for name in known if name.endswith(f".{key}")] or get_close_matches(key, known, n=1)
    remedy = f"Did you mean {' or '.join(map(repr, meant))}?" if meant else "docs/settings.md lists them all."
    return f"There is no setting '{key}'. {remedy}"


def _keys(section: BaseModel, prefix: str = "") -> Iterator[str]:
    for name, value in section:
        yield prefix + name
        if isinstance(value, BaseModel):
            yield from _keys(value, f"{prefix}{name}.")
