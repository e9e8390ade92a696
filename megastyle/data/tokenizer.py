"""Text to tokens and back. A corpus, a run and an export each hold their own copy of the tokenizer."""

import json
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import tokenizers

from megastyle import hub
from megastyle.errors import UsageError

GPT2_TOKENIZER = "openai-community/gpt2"
TOKENIZER_PATTERNS = ["config.json", "tokenizer*", "vocab.*", "merges.txt", "*_tokens*.json", "*.model"]
_DEFINITION, _CONFIG = "tokenizer.json", "tokenizer_config.json"


class Tokenizer:
    def __init__(self, folder: Path):
        try:
            self._files = {name: (folder / name).read_bytes() for name in (_DEFINITION, _CONFIG)}
            self.backend = tokenizers.Tokenizer.from_buffer(self._files[_DEFINITION])
            end_token = json.loads(self._files[_CONFIG]).get("eos_token")
        except Exception as error:  # The library raises nothing narrower.
            raise UsageError(f"The tokenizer in {folder} cannot be read ({error}). Restore its files.") from error
        self.backend.no_truncation()
        self.backend.no_padding()
        self.backend.encode_special_tokens = True  # "<|endoftext|>" in a user's text is only text.
        self.end_of_text: int | None = self.backend.token_to_id(end_token) if end_token else None

    @classmethod
    def from_pretrained(cls, name: str) -> "Tokenizer":
        """Any Hugging Face tokenizer. transformers brings it into the one form that we store, so only this needs it."""
        source = hub.fetch(name, TOKENIZER_PATTERNS)
        if not any(any(source.glob(pattern)) for pattern in (_DEFINITION, "vocab.*", "*.model")):
            raise UsageError(f"'{name}' holds no tokenizer. Name a Hugging Face model or folder that has one.")
        from transformers import AutoTokenizer

        with tempfile.TemporaryDirectory() as folder:
            try:
                AutoTokenizer.from_pretrained(source, trust_remote_code=False).save_pretrained(folder)
            except (OSError, ValueError) as error:
                raise UsageError(f"The tokenizer of '{name}' cannot be loaded: {error}") from error
            return cls(Path(folder))

    @classmethod
    def from_backend(cls, backend: tokenizers.Tokenizer, end_of_text: str) -> "Tokenizer":
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": end_of_text}
        with tempfile.TemporaryDirectory() as folder:
            backend.save(str(Path(folder, _DEFINITION)))
            Path(folder, _CONFIG).write_text(json.dumps(config), encoding="utf-8")
            return cls(Path(folder))

    def save(self, folder: Path, lead: Sequence[int] = ()) -> None:
        """In transformers, the saved tokenizer puts `lead` before every text."""
        for name, content in self._files.items():
            (folder / name).write_bytes(content)
        if lead:
            backend = tokenizers.Tokenizer.from_buffer(self._files[_DEFINITION])
            named = [(backend.id_to_token(token), token) for token in lead]
            template = [*(name for name, _ in named), "$A"]
            backend.post_processor = tokenizers.processors.TemplateProcessing(template, special_tokens=named)
            backend.save(str(folder / _DEFINITION))

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        return self.backend.get_vocab()

    @cached_property
    def size(self) -> int:
        return max(self.vocabulary.values()) + 1

    @cached_property
    def word_starts(self) -> list[int]:
        """The tokens that begin with a stop, or with a space as byte-level BPE and SentencePiece write it."""
        return [number for token, number in self.vocabulary.items() if token.startswith((*"\u0120\u2581 ", *".,;:!?"))]

    def encode(self, text: str) -> list[int]:
        return self.backend.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        return self.backend.decode(list(ids), skip_special_tokens=True)

    def continuation(self, context: Sequence[int], new: Sequence[int]) -> str:
        """Decoded together with the context, because some tokenizers drop the space at the start of a text."""
        return self.decode([*context, *new])[len(self.decode(context)) :]


def stored_vocabulary(folder: Path) -> dict[str, int] | None:
    """The vocabulary that comes with a Hugging Face GPT-2, if one does."""
    if (folder / _DEFINITION).is_file():
        return tokenizers.Tokenizer.from_file(str(folder / _DEFINITION)).get_vocab()
    return json.loads((folder / "vocab.json").read_bytes()) if (folder / "vocab.json").is_file() else None
