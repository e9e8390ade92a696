"""Tokenizes many texts, and says where each token ends. Most words recur, so each is tokenized only once."""

import re
from collections.abc import Iterator, Sequence, Sized
from itertools import chain, compress, islice, pairwise, repeat
from operator import not_

import numpy as np

from megastyle.data.tokenizer import Tokenizer

_PIECE_CHARACTERS = 8000
_PIECES_AT_ONCE = 128  # The tokenizer's own result takes a hundred bytes for each token.
_REMEMBERED_WORDS, _LONGEST_REMEMBERED = 500_000, 32
_WORDS_OF_A_THREAD, _ROW_BYTES = 256, 8
_WORD = re.compile(r".[^ ]*+(?:(?<=\s) [^ ]*+)*+", re.DOTALL)  # Ends before a space that follows no other.
_PROBE = "It's 3 o'clock,  and   12 345 (caf\xe9) - \"no!\" \n\n  So\tbe it. 中文 . End"


class BulkEncoder:
    def __init__(self, tokenizer: Tokenizer):
        self.tokenizer, self._by_words = tokenizer, _keeps_words_apart(tokenizer)
        self._remembered: dict[str, bytes] = {}

    def encode(self, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each text's tokens, and the character at which each of them ends."""
        pieces = [_pieces(text) for text in texts]
        encoded = self._encode_pieces(chain.from_iterable(pieces))
        for own in pieces:
            rows, reached = [], 0
            for piece, found in zip(own, encoded, strict=False):
                rows.append(found + np.array([0, reached], np.int32))
                reached += len(piece)
            tokens, ends = np.concatenate(rows).T
            yield tokens, ends

    def _encode_pieces(self, pieces: Iterator[str]) -> Iterator[np.ndarray]:
        """For each piece, a row for each token: its number, and its end."""
        while some := list(islice(pieces, _PIECES_AT_ONCE)):
            by_piece = [_WORD.findall(piece) if self._by_words else [piece] for piece in some]
            records = iter(self._look_up(list(chain.from_iterable(by_piece))))
            for words in by_piece:
                own = list(islice(records, len(words)))
                rows, lengths = np.frombuffer(bytearray().join(own), np.int32).reshape(-1, 2), _lengths(words)
                rows[:, 1] += (lengths.cumsum() - lengths).repeat(_lengths(own) // _ROW_BYTES)
                yield rows

    def _look_up(self, words: list[str]) -> list[bytes]:
        """Each word's rows, as bytes. No line here runs Python for every word."""
        found = list(map(self._remembered.get, words, repeat(b"")))
        new = list(set(compress(words, map(not_, found))))
        learned = dict(zip(new, self._tokenize(new), strict=True))
        room = _REMEMBERED_WORDS - len(self._remembered)
        self._remembered |= {word: learned[word] for word in new[:room] if len(word) <= _LONGEST_REMEMBERED}
        return list(map(learned.get, words, found))

    def _tokenize(self, words: list[str]) -> Iterator[bytes]:
        size = _WORDS_OF_A_THREAD if self._by_words else 1
        groups = [words[start : start + size] for start in range(0, len(words), size)]
        encodings = self.tokenizer.backend.encode_batch(groups, is_pretokenized=True, add_special_tokens=False)
        for group, encoding in zip(groups, encodings, strict=True):
            rows = np.array([encoding.ids, [end for _, end in encoding.offsets]], np.int32).T.tobytes()
            edges = _ROW_BYTES * np.array(encoding.word_ids, np.int32).searchsorted(range(len(group) + 1))
            yield from (rows[start:end] for start, end in pairwise(edges.tolist()))


def _lengths(items: Sequence[Sized]) -> np.ndarray:
    return np.fromiter(map(len, items), np.int32, len(items))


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
