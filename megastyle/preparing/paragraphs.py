"""Cuts documents into paragraphs of limited length. Joined again, a document's paragraphs are the document."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from megastyle.data.tokenizer import Tokenizer
from megastyle.preparing.bulk_encoder import BulkEncoder

# Matches up to where a sentence or a line begins. With one set of characters in front, the search is far faster.
_BOUNDARY = re.compile(
    r"[.!?…。！？\n](?:"  # noqa: RUF001
    r"""(?<=[.!?…])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|Jr|vs)\.)(?<!\bMrs\.)["'”’)\]]*+\s++(?![a-z])"""  # noqa: RUF001
    r"|(?<=[。！？])[。！？]*+[」』”]*+\s*+|(?<=\n)\s*+)"  # noqa: RUF001
)


@dataclass(frozen=True)
class Tokenized:
    tokens: list[int]
    sentences: list[int]
    """Tokens that begin a sentence or a line, other than the first."""
    breaks: list[int]
    """Those among them that follow a blank line."""


def tokenize(texts: Sequence[str], encoder: BulkEncoder) -> Iterator[Tokenized]:
    for text, (tokens, ends) in zip(texts, encoder.encode(texts), strict=True):
        boundaries = list(_BOUNDARY.finditer(text))
        starts = ends.searchsorted([boundary.end() for boundary in boundaries], side="right").tolist()
        breaks = [start for start, boundary in zip(starts, boundaries, strict=True) if boundary[0].count("\n") > 1]
        yield Tokenized(tokens.tolist(), starts, breaks)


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
