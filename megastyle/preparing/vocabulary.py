"""Learns a SentencePiece BPE vocabulary from users' texts. Rare characters become bytes, so none is unknown."""

import heapq
import io
import zlib
from collections.abc import Iterable, Iterator

import sentencepiece
import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers

from megastyle.data.tokenizer import Tokenizer
from megastyle.errors import UsageError

SENTENCEPIECE = "sentencepiece"
DEFAULT_SIZE, SIZES = 8000, range(400, 2**18)
_END, _SPACE = "<|endoftext|>", "\u2581"
_LINE_CHARACTERS = 1000  # SentencePiece drops long lines.
_SAMPLED_LINES = 500_000


def learn_tokenizer(texts: Iterable[str], size: int) -> Tokenizer:
    """A small corpus gives fewer than `size` tokens."""
    model = io.BytesIO()
    lines = _sample(_lines(texts))
    if not lines:
        raise UsageError("The input has no text to learn a vocabulary from. Check the paths.")
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            add_dummy_prefix=False,
            bos_id=-1,
            eos_id=1,
            eos_piece=_END,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise UsageError(f"No vocabulary of {size} tokens fits these texts ({error}). Raise --vocabulary.") from error
    learned = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return Tokenizer.from_backend(_as_backend(learned.id_to_piece(list(range(len(learned))))), _END)


def _lines(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        for line in text.split("\n"):
            yield from (line[start : start + _LINE_CHARACTERS] for start in range(0, len(line), _LINE_CHARACTERS))


def _sample(lines: Iterable[str]) -> list[str]:
    """By checksum, so that the order of the files makes no difference."""
    return heapq.nsmallest(_SAMPLED_LINES, lines, key=lambda line: zlib.crc32(line.encode()))


def _as_backend(pieces: list[str]) -> tokenizers.Tokenizer:
    """Pieces come in the order in which they were merged."""
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    halves = ((piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in halves if left in vocabulary and right in vocabulary]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, byte_fallback=True))
    backend.normalizer = normalizers.Replace(" ", _SPACE)
    backend.pre_tokenizer = pre_tokenizers.Split(_SPACE, "merged_with_next")
    backend.decoder = decoders.Sequence([decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()])
    backend.add_special_tokens([_END])
    return backend
