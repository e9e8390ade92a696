"""One entry of a file: a JSON object, a table's row, or a whole text."""

import math
from dataclasses import dataclass
from typing import Any

from megastyle.errors import UsageError

_ABSENT = object()


class NoSuchField(UsageError):
    """A record or a whole table lacks a field that is needed."""


def plain_name(name: str) -> str:
    """A field's or a group's name, however it was typed."""
    return " ".join(name.replace("_", " ").split()).casefold()


def _find(fields: dict[str, Any], name: str) -> Any:
    """Failing a field of that very name, `graph.sentence` is a field inside a field."""
    if name in fields:
        return fields[name]
    for key, value in fields.items():
        if plain_name(key) == plain_name(name):
            return value
    outer, dot, inner = name.partition(".")
    return _find(found, inner) if dot and isinstance(found := _find(fields, outer), dict) else _ABSENT


@dataclass(frozen=True)
class Record:
    fields: dict[str, Any]
    origin: str
    problem: str | None = None
    """What follows the origin in the message, if the entry could not be parsed. The reader can go on after it."""

    def check(self) -> "Record":
        if self.problem:
            raise UsageError(f"{self.origin} {self.problem}")
        return self

    def has(self, name: str) -> bool:
        return _find(self.fields, name) is not _ABSENT

    def get(self, name: str) -> Any:
        """pandas writes a missing value as NaN."""
        value = _find(self.fields, name)
        return None if value is _ABSENT or (isinstance(value, float) and math.isnan(value)) else value

    def require(self, name: str, kinds: type | tuple[type, ...], remedy: str) -> Any:
        value = self.get(name)
        if value is None:
            raise NoSuchField(f"{self.origin} has no value for '{name}'; its fields are {list(self.fields)}. {remedy}")
        if not isinstance(value, kinds):
            raise UsageError(f"{self.origin}: '{name}' should be text, not {type(value).__name__}. {remedy}")
        return value
