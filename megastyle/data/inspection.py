"""What `inspect` says of a corpus."""

from typing import Any

import numpy as np

from megastyle.data.corpus import Corpus

_PARAGRAPHS_MEASURED = 2000  # Of each style.


def summarize(corpus: Corpus) -> dict[str, Any]:
    """Lengths are the 5th, 50th and 95th percentiles of the training paragraphs."""
    manifest, styles = corpus.manifest, {}
    for number, documents in corpus.documents("train").items():
        style = corpus.styles[number]
        parts = {split: own.get(style, {}) for split, own in manifest["splits"].items()}
        lengths = list(map(len, corpus.sample(documents, _PARAGRAPHS_MEASURED)))
        styles[style] = {
            "tokens": manifest["tokens"][style],
            "documents": sum(part.get("documents", 0) for part in parts.values()),
            "paragraphs": {split: part.get("paragraphs", 0) for split, part in parts.items()},
            "lengths": np.percentile(lengths, [5, 50, 95], method="nearest").tolist(),
        }
    facts = {name: manifest[name] for name in ("tokenizer", "max_tokens", "skipped")}
    return {"styles": styles, **facts, "bytes": sum(file["bytes"] for file in manifest["files"].values())}


def example_pairs(corpus: Corpus, count: int, seed: int) -> list[dict[str, str]]:
    """Training rows, as the sampler pairs them."""
    from megastyle.config.settings import Data
    from megastyle.data.sampler import PairSampler

    sampler, examples = PairSampler(corpus, "train", Data(), 4, [seed]), []
    for number in range(count):
        row, same, other, _ = sampler.group(number)
        texts = {"context": row.tokens[: row.context], "continuation": row.tokens[row.context :]}
        texts |= {"reference": same.tokens, "other_reference": other.tokens}
        decoded = {name: corpus.tokenizer.decode(tokens.tolist()) for name, tokens in texts.items()}
        examples.append({"style": corpus.styles[row.style], "other_style": corpus.styles[other.style], **decoded})
    return examples
