"""The options of `prepare`, with their defaults filled in."""

from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from megastyle.errors import UsageError
from megastyle.preparing.vocabulary import SENTENCEPIECE, SIZES

_PARAGRAPH_LIMITS = range(16, 2**16)


@dataclass(frozen=True)
class Options:
    inputs: list[str]
    out: str
    text_field: str
    style_field: str
    group_field: str | None
    dataset: str | None
    without: list[str]
    tokenizer: str
    vocabulary: int | None
    max_tokens: int
    encoding: str
    keep_lines: bool
    skip_bad_records: bool
    sentences: bool

    def __post_init__(self) -> None:
        if self.max_tokens not in _PARAGRAPH_LIMITS:
            raise UsageError(f"max-tokens is {self.max_tokens}; it must be from 16 to {_PARAGRAPH_LIMITS[-1]}.")
        if (
            self.tokenizer != SENTENCEPIECE
            and get_close_matches(self.tokenizer.lower(), [SENTENCEPIECE], cutoff=0.85)
            and not Path(self.tokenizer).is_dir()
        ):
            raise UsageError(f"There is no tokenizer '{self.tokenizer}'. Did you mean '{SENTENCEPIECE}'?")
        if self.vocabulary is not None and self.tokenizer != SENTENCEPIECE:
            raise UsageError(f"{self.tokenizer} has its own vocabulary. To learn one, add --tokenizer {SENTENCEPIECE}.")
        if self.vocabulary is not None and self.vocabulary not in SIZES:
            raise UsageError(f"vocabulary is {self.vocabulary}; it must be from {SIZES[0]} to {SIZES[-1]}.")
        if self.dataset and (self.text_field, self.style_field, self.group_field) != ("text", "style", None):
            raise UsageError("A data set's recipe names its own fields. Drop --dataset, or the options for fields.")
        if not self.dataset and (self.without or not self.inputs):
            raise UsageError("Name the files or folders to read. --without goes only with a --dataset.")
        if self.sentences and self.style_field != "style":
            raise UsageError("This input is read as sentences, which have no styles. Drop --style-field.")
