"""One entry of a file: a JSON object, a table's row, or a whole text."""

from dataclasses import dataclass
from typing import Any

from megastyle.errors import UsageError


class NoSuchField(UsageError):
    """A record or a whole table lacks a field that is needed."""


def plain_name(name: str) -> str:
    """A field's or a style's name, however it was typed."""
    return " ".join(name.replace("_", " ").split()).casefold()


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

    def key(self, name: str) -> str | None:
        if name in self.fields:
            return name
        return next((key for key in self.fields if plain_name(key) == plain_name(name)), None)

    def get(self, name: str) -> Any:
        return None if (key := self.key(name)) is None else self.fields[key]

    def require(self, name: str, kinds: type | tuple[type, ...], remedy: str) -> Any:
        value = self.get(name)
        if value is None:
            raise NoSuchField(f"{self.origin} has no value for '{name}'; its fields are {list(self.fields)}. {remedy}")
        if not isinstance(value, kinds):
            raise UsageError(f"{self.origin}: '{name}' should be text, not {type(value).__name__}. {remedy}")
        return value
