import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import models, normalizers, pre_tokenizers, trainers

from megastyle.data.tokenizer import Tokenizer
from megastyle.demo.corpus import example_of_each_style
from megastyle.preparing import bulk_encoder
from megastyle.preparing.bulk_encoder import BulkEncoder
from megastyle.preparing.vocabulary import learn_tokenizer

TEXTS = list(example_of_each_style().values())
PIECES = ["the", "of", "It's", " ", " ", "  ", "\n", "\t", "\xa0", "\x1c", "\0", ".", "12", "é", "中", "🙂", "<end>"]


def trained(model, trainer, normalizer=None, pre_tokenizer=None):
    backend = tokenizers.Tokenizer(model)
    backend.normalizer, backend.pre_tokenizer = normalizer, pre_tokenizer
    backend.train_from_iterator(TEXTS, trainer(vocab_size=400, special_tokens=["<end>"], show_progress=False))
    return Tokenizer.from_backend(backend, "<end>")


@pytest.fixture(scope="module")
def kinds(tokenizer_folder):
    bert = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    prefixing = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return {
        "byte-level": Tokenizer(tokenizer_folder),
        "sentencepiece": learn_tokenizer(TEXTS, 500),
        "wordpiece": trained(models.WordPiece(unk_token="<end>"), trainers.WordPieceTrainer, *bert),
        "spanning": trained(models.BPE(unk_token="<end>"), trainers.BpeTrainer),
        "prefixing": trained(
            models.BPE(unk_token="<end>"), trainers.BpeTrainer, prefixing, pre_tokenizers.Split("▁", "merged_with_next")
        ),
    }


@pytest.mark.parametrize("kind", ["byte-level", "sentencepiece", "wordpiece", "spanning", "prefixing"])
@given(texts=st.lists(st.lists(st.sampled_from(PIECES)).map("".join), max_size=4))
def test_tokens_and_their_ends_are_the_tokenizers_own(kinds, kind, texts):
    encoder, texts = BulkEncoder(kinds[kind]), [*texts, TEXTS[0]]
    wanted = kinds[kind].backend.encode_batch(texts, add_special_tokens=False)
    for _ in ("new words", "remembered words"):
        for (tokens, ends), encoding in zip(encoder.encode(texts), wanted, strict=True):
            assert tokens.tolist() == encoding.ids
            assert ends.tolist() == [end for _, end in encoding.offsets]


def test_only_tokenizers_that_keep_words_apart_go_by_words(kinds):
    by_words = [kind for kind, tokenizer in kinds.items() if BulkEncoder(tokenizer)._by_words]
    assert by_words == ["byte-level", "sentencepiece", "wordpiece"]


def test_a_long_text_comes_out_whole_from_a_full_memory(kinds, monkeypatch):
    monkeypatch.setattr(bulk_encoder, "_REMEMBERED_WORDS", 10)
    monkeypatch.setattr(bulk_encoder, "_PIECES_AT_ONCE", 2)
    encoder, text = BulkEncoder(kinds["byte-level"]), " ".join(TEXTS * 20)
    ((tokens, ends),) = encoder.encode([text])
    assert (tokens.tolist(), ends[-1]) == (kinds["byte-level"].encode(text), len(text))
    assert len(encoder._remembered) == 10
