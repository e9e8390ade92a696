import gzip
import json
from itertools import pairwise

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import megastyle
from megastyle.data.corpus import Corpus
from megastyle.data.tokenizer import Tokenizer
from megastyle.demo.corpus import TEXTS
from megastyle.errors import UsageError
from megastyle.preparing import shards as shards_module
from megastyle.preparing.bulk_encoder import BulkEncoder
from megastyle.preparing.paragraphs import cut_paragraphs, tokenize
from megastyle.reading import input_files
from tests.helpers import DOCUMENTS, RECORDS, cli, texts_of, write_folders, write_lines


def cut(text, limit, tokenizer):
    return list(cut_paragraphs(next(tokenize([text], BulkEncoder(tokenizer))), limit, tokenizer))


def test_every_document_is_whole_and_in_one_split(tmp_path, prepare, monkeypatch):
    monkeypatch.setattr(shards_module, "SHARD_TOKENS", 2000)
    corpus = prepare(write_folders(tmp_path / "texts"), max_tokens=64)
    splits = [texts_of(corpus, split) for split in ("train", "validation", "test")]
    for style, texts in DOCUMENTS.items():
        assert [len(split[style]) for split in splits] == [20, 2, 2]
        assert sorted(text for split in splits for text in split[style]) == sorted(texts)
    shards = [pa.ipc.open_file(path).read_all() for path in corpus.folder.glob("shard-*.arrow")]
    assert len(shards) > 3
    assert shards[0].column_names == ["document", "style", "tokens", "sentences"]


def test_the_same_texts_give_the_same_corpus_however_they_are_saved(tmp_path, prepare):
    wanted = prepare(write_folders(tmp_path / "clean")).fingerprint
    windows = write_folders(
        tmp_path / "windows", encode=lambda text: f"\ufeff{text}\n\n".replace("\n", "\r\n").encode()
    )
    (windows / ".DS_Store").write_bytes(b"\xff")
    (windows / "legal" / "._00.txt").write_bytes(b"\xff")
    assert prepare(windows).fingerprint == wanted
    assert prepare(windows / "legal", windows / "verse").fingerprint == wanted
    assert prepare(*sorted(windows.glob("*/[0-9]*.txt"))).fingerprint == wanted
    utf16 = write_folders(tmp_path / "utf16", encode=lambda text: text.encode("utf-16"))
    assert prepare(utf16, encoding="utf-16").fingerprint == wanted

    assert prepare(write_lines(tmp_path / "a.jsonl", RECORDS)).fingerprint == wanted
    untidy = [
        {"Body ": r["text"].replace(" ", "\xa0", 1).replace("\n", " \r\n"), "Genre": f" {r['style']}"} for r in RECORDS
    ]
    untidy[5]["Genre"] = "LEGAL"
    (tmp_path / "b.JSONL.gz").write_bytes(gzip.compress(("\ufeff" + "\r\n\r\n".join(map(json.dumps, untidy))).encode()))
    assert prepare(tmp_path / "b.JSONL.gz", text_field="body", style_field="genre").fingerprint == wanted


@pytest.mark.parametrize("nested", [True, False])
def test_one_long_file_for_each_style_is_cut_into_sections(tmp_path, prepare, nested):
    for style, texts in DOCUMENTS.items():
        path = tmp_path / "books" / (f"{style}/book.txt" if nested else f"{style}.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n\n".join(texts))
    corpus = prepare(tmp_path / "books", max_tokens=64)
    for style, texts in DOCUMENTS.items():
        sections = [texts_of(corpus, split)[style] for split in ("train", "validation", "test")]
        assert all(len(part) >= 2 for part in sections)
        assert sum(len(text) for part in sections for text in part) == len("\n\n".join(texts))


def test_a_few_long_documents_stay_whole_and_the_largest_is_trained_on(tmp_path, prepare):
    documents = {style: [*texts[:8], "\n\n".join(texts[8:])] for style, texts in DOCUMENTS.items()}
    corpus = prepare(write_folders(tmp_path / "texts", documents), max_tokens=32)
    for style, texts in documents.items():
        assert sorted(texts_of(corpus, "train")[style] + texts_of(corpus, "validation")[style]) == sorted(texts)
        assert texts[-1] in texts_of(corpus, "train")[style]


def test_what_is_left_out_is_counted(tmp_path, capsys, tokenizer_folder):
    texts = write_folders(tmp_path / "texts")
    (texts / "README.txt").write_text("About these texts.")
    (texts / "legal" / "scan.pdf").write_text("%PDF")
    (texts / "legal" / "empty.txt").write_text(" \n")
    (texts / "verse" / "copy.txt").write_text(DOCUMENTS["verse"][0])
    printed = cli(capsys, "prepare", texts, "--out", tmp_path / "corpus", "--tokenizer", tokenizer_folder)
    skipped = [line for line in printed.splitlines() if line.startswith("Skipped ") and ": 1 (" in line]
    assert sorted(line.rpartition("/")[2] for line in skipped) == [
        "README.txt).",
        "copy.txt).",
        "empty.txt).",
        "scan.pdf).",
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a/1.txt": b"One text here.", "a/2.txt": b"And another."}, "only the style 'a'"),
        ({"a/1.txt": b"One text.", "a/2.txt": b"Another.", "b/1.txt": b""}, "'b' has no text"),
        ({"a/1.txt": b"One text.", "a/2.txt": b"Another.", "b/.keep": b""}, "'b' has no text"),
        ({"a/1.txt": b"One text.", "b/1.txt": b"Another."}, "pairs two texts"),
        ({"a/1.txt": b"caf\xe9"}, r"1\.txt is not utf-8 text.*--encoding"),
        ({"a.pdf": b""}, "No texts were found"),
        ({"a.jsonl": b'{"text": "x", "style": "a"}\n{"text": '}, "a.jsonl, line 2 is not JSON"),
        ({"a.jsonl": b'{"text": "x", "styles": "a"}'}, "line 1 has no value for 'style'; its fields are .*'styles'"),
        ({"a.jsonl": b'{"text": ["x"], "style": "a"}'}, "should be text"),
        ({"a.jsonl": b'{"text": "\\ud800", "style": "a"}'}, "broken character"),
        ({"a.jsonl.gz": gzip.compress(b'{"text": "x", "style": "a"}')[:-9]}, "cannot be read"),
        ({"a/1.txt": b"x" * 2000}, "longer than 1,000 characters"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, prepare, files, message, monkeypatch):
    monkeypatch.setattr(input_files, "MAX_RECORD_CHARACTERS", 1000)
    for name, content in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        prepare(tmp_path / "in")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_folder_in_use_is_not_overwritten(corpus, tokenizer_folder):
    with pytest.raises(UsageError, match="exists and is not an empty folder"):
        megastyle.prepare(TEXTS, corpus.folder, tokenizer=tokenizer_folder)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("shard-00000.arrow", lambda content: content[:-10], "shard-00000.arrow has"),
        (
            "shard-00000.arrow",
            lambda content: content[:900] + b"!!" + content[902:],
            "shard-00000.arrow does not match",
        ),
        ("corpus.json", lambda content: content.replace(b'"version": 1', b'"version": 2'), "version 2.*Upgrade"),
    ],
)
def test_a_damaged_or_newer_corpus_is_refused(prepare, name, spoil, message):
    path = prepare(TEXTS).folder / name
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(UsageError, match=message):
        Corpus(path.parent)


@given(
    parts=st.lists(
        st.sampled_from(["The cat", " sat", ". ", "!\n", "\n\n", "字", "。", "é", " ", "x" * 40]), min_size=2
    ),
    repeats=st.sampled_from([1, 5, 150]),
    limit=st.integers(16, 80),
)
def test_paragraphs_fit_and_lose_nothing(tokenizer_folder, parts, repeats, limit):
    tokenizer, text = Tokenizer(tokenizer_folder), "Start " + "".join(parts) * repeats
    paragraphs = cut(text, limit, tokenizer)
    assert "".join(tokenizer.decode(tokens) for tokens, _ in paragraphs) == text
    for tokens, sentences in paragraphs:
        assert 2 <= len(tokens) <= limit
        assert all(a < b for a, b in pairwise([0, *sentences, len(tokens)]))


def test_short_paragraphs_are_joined_and_long_ones_cut_at_sentences():
    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
    short, long = (
        "Rain fell.\nNobody came.\n\nWe waited all day.\n\n",
        "Mr. Fox said, “Go home.” He left at 5 p.m. on foot. " * 3,
    )
    paragraphs = cut(short + long.strip(), 32, tokenizer)
    texts = [tokenizer.decode(tokens) for tokens, _ in paragraphs]
    assert texts[0] == short
    assert all(text.endswith(("foot.", "home.”")) for text in texts[1:])
    tokens, sentences = paragraphs[0]
    assert [tokenizer.decode(tokens[:end]) for end in sentences] == ["Rain fell.\n", "Rain fell.\nNobody came.\n\n"]
    assert tokenizer.end_of_text not in tokenizer.encode("It says <|endoftext|> here.")
