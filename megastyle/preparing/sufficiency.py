"""Refuses a corpus that would hold too little to train on."""

from collections import Counter

import numpy as np

from megastyle.errors import UsageError


def check_sentences(documents: dict[str, np.ndarray], max_tokens: int) -> None:
    if not documents or min(map(len, documents.values())) < 2:
        raise UsageError(
            f"The input has no styles, and fewer than two sentences of 2 to {max_tokens} tokens. Write a sentence on "
            "each line, or give each style its own file or folder."
        )


def check_styles(documents: dict[str, np.ndarray], tokens: Counter[str], max_tokens: int) -> None:
    for style, own in documents.items():
        if not len(own):
            raise UsageError(
                f"The style '{style}' has no text of its own: none, or only copies of another's. Add some, or drop it."
            )
    if len(documents) < 2:
        found = f"only the style '{next(iter(documents))}'" if documents else "no text"
        raise UsageError(
            f"The input has {found}, and training contrasts two or more styles. "
            "Give each style its own folder, or its own value of --style-field."
        )
    for style, own in documents.items():
        if own["paragraphs"].sum() < 2:
            raise UsageError(
                f"The style '{style}' has one text of {tokens[style]} tokens, and training pairs two texts of a "
                f"style. Add another, or cut it in two with a --max-tokens below {min(tokens[style], max_tokens)}."
            )
