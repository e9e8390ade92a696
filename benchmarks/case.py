"""What all benchmarks share. None needs a network: the weights are random, and the tokenizer is trained here."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import tokenizers
from transformers import PreTrainedTokenizerFast

from megastyle.demo.corpus import example_of_each_style
from megastyle.hardware import compute_dtype, default_device
from megastyle.models.gpt2 import Gpt2Shape

DEVICE = default_device()
DTYPE = compute_dtype("auto", DEVICE)
ON_GPU = DEVICE.type == "cuda"
DISTILGPT2 = Gpt2Shape(layers=6, width=768, heads=12, vocabulary=50257, positions=1024)
PAPER = Gpt2Shape(layers=16, width=768, heads=16, vocabulary=50257, positions=512)


@dataclass(frozen=True)
class Case:
    label: str
    ours: Callable[[], object]
    peers: dict[str, Callable[[], object]]
    flops: float = 0
    bytes_moved: float = 0
    """The least that must go to and from memory."""
    held: dict[str, int] = field(default_factory=dict)
    """Bytes that each side keeps between calls."""
    loading: Callable[[], object] | None = None
    """The part of a step that makes its batch."""


@contextmanager
def small_tokenizer(size: int) -> Iterator[Path]:
    """The folder of a byte-level BPE like GPT-2's."""
    backend = tokenizers.ByteLevelBPETokenizer()
    backend.train_from_iterator(example_of_each_style().values(), size, 1, False, special_tokens=["<|endoftext|>"])
    with tempfile.TemporaryDirectory() as folder:
        backend.save(f"{folder}/tokenizer.json")
        wrapped = PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json", eos_token="<|endoftext|>")
        wrapped.save_pretrained(folder)
        yield Path(folder)
