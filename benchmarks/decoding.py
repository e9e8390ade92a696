"""64 new tokens at distilgpt2's size, from texts to texts, against transformers' `generate`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import nn
from transformers import AutoTokenizer

from benchmarks.case import DEVICE, DISTILGPT2, DTYPE, Case, small_tokenizer
from benchmarks.peer import as_transformers
from megastyle.config.decoding import Decoding
from megastyle.config.recipes import load_settings
from megastyle.data.tokenizer import Tokenizer
from megastyle.decoding.style_model import StyleModel
from megastyle.demo.corpus import example_of_each_style
from megastyle.models.generator import Generator
from megastyle.models.gpt2 import Gpt2
from megastyle.models.transformer import Execution

LENGTHS = {"max_new_tokens": 64, "min_new_tokens": 64}


@contextmanager
def decode(count: int, code_only: bool, familiar: bool, corpus: object) -> Iterator[Case]:
    with small_tokenizer(2000) as folder:
        tokenizer = Tokenizer(folder)
        their_tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left", pad_token="<|endoftext|>")
    words = " ".join(example_of_each_style().values()).split()
    contexts = [" ".join(words[7 * n :][: 4 + (12 + 5 * n) % 25]) for n in range(count)]
    references = [" ".join(words[13 * n :][:100]) for n in range(count)]
    settings = load_settings("small")
    generator = Generator(Gpt2(DISTILGPT2, Execution()), settings.model, list(example_of_each_style()))
    # References of a strange style need guidance, and familiar ones the encoder.
    counted = example_of_each_style().values() if familiar else ["0"] * len(generator.styles)
    counts = [torch.tensor(tokenizer.encode(text)).bincount(minlength=DISTILGPT2.vocabulary) for text in counted]
    generator.lexicon.fit(torch.stack(counts).float())
    theirs = {dtype: as_transformers(generator.decoder).to(DEVICE, dtype).eval() for dtype in {torch.float32, DTYPE}}
    nn.ModuleList([generator.decoder, generator.trained_parts()]).eval().to(DEVICE, DTYPE)
    model = StyleModel(generator, tokenizer, settings.data.max_tokens)
    # With the code alone, the peer gets no reference at all, so the codes are made beforehand.
    styles = [model.encode(reference) for reference in references] if code_only else references
    prompts = contexts if code_only else [f"{r}\n\n{c}" for r, c in zip(references, contexts, strict=True)]

    def peer(their_model: nn.Module) -> Callable[[], object]:
        def call() -> object:
            inputs = their_tokenizer(prompts, padding=True, return_tensors="pt").to(DEVICE)
            sampling = {"do_sample": True, "top_k": Decoding.top_k, "temperature": Decoding.temperature}
            output = their_model.generate(**inputs, **LENGTHS, **sampling, use_cache=True, pad_token_id=0)
            return their_tokenizer.batch_decode(output[:, -64:])

        return call

    yield Case(
        f"batch {count}" + ("" if code_only else f", {'familiar' if familiar else 'strange'} styles"),
        lambda: model.generate_many(zip(contexts, styles, strict=True), **LENGTHS, code_only=code_only),
        {f"transformers {str(dtype).removeprefix('torch.')}": peer(each) for dtype, each in theirs.items()},
        bytes_moved=(count == 1) * 64 * sum(each.nbytes for each in generator.decoder.parameters()),
    )


BENCHMARKS = {
    "decode-1": [partial(decode, 1, True, True)],
    "decode-32": [partial(decode, 32, True, True)],
    "decode-default": [partial(decode, 32, False, familiar) for familiar in (True, False)],
}
