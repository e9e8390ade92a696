"""What `prepare` is told about a source of texts, by its options or by a data set's recipe."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from megastyle.config.recipes import RECIPES, find_recipe, flatten, read_layers, validate
from megastyle.config.settings import Section

DATASETS = RECIPES / "datasets"
Format = Literal["text", "lines", "jsonl", "json", "table", "parquet", "loose-jsonl", "key-value", "unescaped-csv"]


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"it is no regular expression ({error})") from error
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]


class Join(Section):
    files: tuple[str, ...] = ()
    """A JSON Lines file that holds `style_field` for the records."""
    key: str = "id"
    """Its field that names a record."""
    on: str = "id"
    """The record's field with that name."""
    pattern: Pattern = "(.*)"
    """Its first group is the part of both that must agree."""


class Source(Section):
    name: str = ""
    """Sources of one name are forms of one release, and any of them will do."""
    home: str = ""
    """Where to get it."""
    files: tuple[str, ...] = ()
    """Patterns for the ends of paths, at any depth below the inputs. A compressed file matches too."""
    url: str | None = None
    """A pattern of files to stream where `files` finds none."""
    member: str | None = None
    """If a file is a tar archive, the pattern of the one member to read."""
    format: Format | None = None
    """By default it follows from a file's suffix."""
    text: tuple[str, ...] = ("text",)
    """Fields. Those that a record has are joined as paragraphs."""
    replace: tuple[tuple[Pattern, str], ...] = ()
    """Regular expressions and their replacements, applied to each of those fields."""
    html: bool = False
    """Turns `<br>` and entities into characters."""
    style_field: str = "style"
    """Holds the style, or what `rules` are tried on."""
    join: Join | None = None
    """Another file that holds that field."""
    rules: dict[str, Pattern] = Field(default={})
    """Styles and their regular expressions. The first that is found counts, whatever the case."""
    style: str | None = None
    """The style where no rule fits."""
    classify: bool = False
    """Where no rule fits, takes the style whose words are most like the text's."""
    dialogues: tuple[str, ...] = ()
    """Styles whose texts are cut into their dialogues."""
    group_field: str | None = None
    """Texts with one value of it stay in one split."""
    keep_repeats: bool = False
    """Keeps a text as often as it occurs, though it may then land in two splits."""
    skip_bad_records: bool = True
    """Counts bad records instead of stopping at the first."""

    @model_validator(mode="after")
    def _patterns_fit(self) -> Self:
        if self.join and not (self.rules and re.compile(self.join.pattern).groups):
            raise ValueError("a join needs rules, and a group in its pattern")
        for pattern, replacement in self.replace:
            try:
                re.sub(pattern, replacement, "")
            except (re.error, IndexError) as error:
                raise ValueError(f"the replacement {replacement} does not fit {pattern} ({error})") from error
        return self


class Holdout(Section):
    validation: Annotated[float, Field(gt=0, le=0.2)] = 0.05
    """The share of each style's documents."""
    test: PositiveInt | None = None
    """The most documents of each style. Up to that, the test split is as large as the validation split."""


class Dataset(Section):
    sources: dict[str, Source | None] = Field(default={})
    holdout: Holdout = Holdout()


def load_dataset(recipe: str | Path) -> Dataset:
    """`recipe` is a YAML file or a shipped data set's name."""
    layers = read_layers(find_recipe(recipe, Path(), DATASETS), DATASETS)
    return validate(Dataset, [entry for layer in layers for entry in flatten(layer)])
