"""Cuts documents into paragraphs of limited length. Joined again, a document's paragraphs are the document."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from megastyle.data.tokenizer import Tokenizer

# Matches up to where a sentence or a line begins.
_BOUNDARY = re.compile(
    r"""[.!?…](?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|Jr|vs)\.)(?<!\bMrs\.)["'”’)\]]*+\s++(?![a-z])"""  # noqa: RUF001
    r"|[。！？]++[」』”]*+\s*+|\n\s*+"  # noqa: RUF001
)
_PIECES_AT_ONCE = 128
_PIECE_CHARACTERS = 8000  # Tokenized in parallel, and short, because finding a character's token is a linear search.


@dataclass
class Tokenized:
    tokens: list[int] = field(default_factory=list)
    sentences: list[int] = field(default_factory=list)
    """Tokens that begin a sentence or a line, other than the first."""
    breaks: list[int] = field(default_factory=list)
    """Those among them that follow a blank line."""


def tokenize(texts: Sequence[str], tokenizer: Tokenizer) -> Iterator[Tokenized]:
    edges = [_piece_edges(text) for text in texts]
    pieces = [text[start:end] for text, own in zip(texts, edges, strict=True) for start, end in pairwise(own)]
    encodings = _encode(pieces, tokenizer)
    for text, own in zip(texts, edges, strict=True):
        document = Tokenized()
        boundaries = _BOUNDARY.finditer(text)
        boundary = next(boundaries, None)
        for start, end in pairwise(own):
            encoding = next(encodings)
            while boundary and boundary.end() < end:
                token = encoding.char_to_token(boundary.end() - start)
                if token is not None:
                    document.sentences.append(len(document.tokens) + token)
                    if boundary.group().count("\n") > 1:
                        document.breaks.append(document.sentences[-1])
                boundary = next(boundaries, None)
            document.tokens += encoding.ids
        yield document


def cut_paragraphs(document: Tokenized, limit: int, tokenizer: Tokenizer) -> Iterator[tuple[list[int], list[int]]]:
    """Each paragraph's tokens, and where its later sentences begin."""
    start, total = 0, len(document.tokens)
    while start < total:
        end = total
        if total - start > limit:
            # Neither this paragraph nor the last may be a scrap.
            earliest, latest = start + limit // 4, min(start + limit, total - limit // 4)
            end = (
                _last_within(document.breaks, earliest, latest)
                or _last_within(document.sentences, earliest, latest)
                or _last_word(document.tokens, earliest, latest, tokenizer)
            )
        inside = document.sentences[bisect_right(document.sentences, start) : bisect_left(document.sentences, end)]
        yield document.tokens[start:end], [sentence - start for sentence in inside]
        start = end


def _encode(pieces: list[str], tokenizer: Tokenizer) -> Iterator[Any]:
    """A few at a time, because an encoding takes a hundred bytes for each token."""
    for start in range(0, len(pieces), _PIECES_AT_ONCE):
        yield from tokenizer.backend.encode_batch(pieces[start : start + _PIECES_AT_ONCE], add_special_tokens=False)


def _piece_edges(text: str) -> list[int]:
    edges = [0]
    while len(text) - edges[-1] > _PIECE_CHARACTERS:
        limit = edges[-1] + _PIECE_CHARACTERS
        space = text.rfind(" ", edges[-1] + 1, limit)
        edges.append(space if space > 0 else limit)
    return [*edges, len(text)]


def _last_within(candidates: list[int], earliest: int, latest: int) -> int | None:
    index = bisect_right(candidates, latest) - 1
    return candidates[index] if index >= 0 and candidates[index] >= earliest else None


def _last_word(tokens: list[int], earliest: int, latest: int, tokenizer: Tokenizer) -> int:
    """Failing a word, a whole character: one character may take several tokens."""
    openings = {
        at: tokenizer.decode(tokens[at : at + 4])[:1] for at in range(latest, max(earliest, latest - 16) - 1, -1)
    }
    words = [at for at, opening in openings.items() if opening.isspace()]
    characters = [at for at, opening in openings.items() if opening != "\ufffd"]
    return (words or characters or [latest])[0]
