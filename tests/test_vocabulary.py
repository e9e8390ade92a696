import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

import megastyle
from megastyle.demo.corpus import TEXTS, example_of_each_style
from megastyle.preparing import vocabulary

EXAMPLES = list(example_of_each_style().values())
LEARNED = vocabulary.learn_tokenizer([*EXAMPLES, "a very long line " * 1000], 600)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\u2581")))
def test_any_text_comes_back_unchanged(text):
    assert LEARNED.decode(LEARNED.encode(text)) == text


def test_it_cuts_texts_as_sentencepiece_does(monkeypatch):
    made, processor = [], sentencepiece.SentencePieceProcessor
    monkeypatch.setattr(sentencepiece, "SentencePieceProcessor", lambda **own: made.append(processor(**own)) or made[0])
    ours = vocabulary.learn_tokenizer(EXAMPLES[:4], 600)
    assert [ours.encode(text) for text in EXAMPLES] == made[0].encode(EXAMPLES)


def test_prepare_learns_a_vocabulary_that_transformers_loads(tmp_path):
    corpus = megastyle.prepare(TEXTS, tmp_path / "corpus", tokenizer="sentencepiece", vocabulary=100_000)
    assert 1000 < corpus.tokenizer.size < 100_000
    assert AutoTokenizer.from_pretrained(corpus.folder).encode(EXAMPLES[0]) == corpus.tokenizer.encode(EXAMPLES[0])
    with pytest.raises(megastyle.UsageError, match="add --tokenizer sentencepiece"):
        megastyle.prepare(TEXTS, tmp_path / "other", vocabulary=1000)
