"""Tokenizes many texts, and says where each token ends. Most words recur, so each is tokenized only once."""

import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise

import numpy as np

from megastyle.data.tokenizer import Tokenizer

_PIECE_CHARACTERS = 8000
_PIECES_AT_ONCE = 128  # The tokenizer's own result takes a hundred bytes for each token.
_REMEMBERED_WORDS, _LONGEST_REMEMBERED = 500_000, 32
_WORD = re.compile(r".[^ ]*+(?:(?<=\s) [^ ]*+)*+", re.DOTALL)  # Ends before a space that follows no other.
_PROBE = "It's 3 o'clock,  and   12 345 (caf\xe9) - \"no!\" \n\n  So\tbe it. 中文 . End"
_NO_TOKEN = -1


class BulkEncoder:
    def __init__(self, tokenizer: Tokenizer):
        self.tokenizer, self._by_words = tokenizer, _keeps_words_apart(tokenizer)
        self._remembered: dict[str, bytes] = {}

    def encode(self, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each text's tokens, and the character at which each of them ends."""
        pieces = [_pieces(text) for text in texts]
        records = self._records(chain.from_iterable(pieces))
        for own in pieces:
            tokens, advances = np.frombuffer(b"".join(islice(records, len(own))), np.intc).reshape(-1, 2).T
            real = tokens != _NO_TOKEN
            yield tokens[real], advances.cumsum()[real]

    def _records(self, pieces: Iterator[str]) -> Iterator[bytes]:
        while some := list(islice(pieces, _PIECES_AT_ONCE)):
            words = [_WORD.findall(piece) if self._by_words else [piece] for piece in some]
            known = {word: self._remembered.get(word, b"") for word in set().union(*words)}
            new = [word for word, record in known.items() if not record]
            encodings = self.tokenizer.backend.encode_batch(new, add_special_tokens=False)
            for word, encoding in zip(new, encodings, strict=True):
                known[word] = _record(encoding.ids, encoding.offsets, len(word))
                if len(word) <= _LONGEST_REMEMBERED and len(self._remembered) < _REMEMBERED_WORDS:
                    self._remembered[word] = known[word]
            yield from (b"".join(map(known.__getitem__, own)) for own in words)


def _record(tokens: list[int], spans: list[tuple[int, int]], length: int) -> bytes:
    """Pairs of a token and the characters by which it advances. In this form, texts are joined as bytes."""
    numbers, reached = [], 0
    for token, (_, end) in zip(tokens, spans, strict=True):
        numbers += token, end - reached
        reached = end
    return array("i", numbers if reached == length else [*numbers, _NO_TOKEN, length - reached]).tobytes()


def _pieces(text: str) -> list[str]:
    edges = [0]
    while len(text) - edges[-1] > _PIECE_CHARACTERS:
        limit = edges[-1] + _PIECE_CHARACTERS
        space = text.rfind(" ", edges[-1] + 1, limit)
        edges.append(space if space > 0 else limit)
    return [text[start:end] for start, end in pairwise([*edges, len(text)])]


def _keeps_words_apart(tokenizer: Tokenizer) -> bool:
    """Whether a text's tokens are those of its words: no token spans two, and a text's start is nothing special."""
    spaced = [number for token, number in tokenizer.vocabulary.items() if any(c in token[1:] for c in " \u0120\u2581")]
    return (
        not any(re.search(r"\S ", tokenizer.decode([number])) for number in spaced)
        and not any(each.rstrip and not each.special for each in tokenizer.backend.get_added_tokens_decoder().values())
        and tokenizer.encode(_PROBE) == [token for word in _WORD.findall(_PROBE) for token in tokenizer.encode(word)]
    )
