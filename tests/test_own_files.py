"""Users' files in every format, as they are really saved, give the corpus of a clean one."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import textwrap
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import megastyle
from megastyle.errors import UsageError
from megastyle.reading import json_files
from megastyle.reading.cleaning import tidy
from megastyle.reading.formats import read_records, read_sentences
from tests.helpers import DOCUMENTS, RECORDS, cli, read_lines, texts_of, write_folders, write_lines


def table(records, separator=",", header=None, above="", **dialect):
    text = io.StringIO()
    rows = [header or list(records[0]), *(record.values() for record in records)]
    csv.writer(text, delimiter=separator, **dialect).writerows(rows)
    return (above + text.getvalue()).encode()


def parquet(records):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(records), sink, row_group_size=7)
    return sink.getvalue().to_pybytes()


def zipped(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("texts.csv", content)
        file.writestr("__MACOSX/._texts.csv", b"\xff")
    return archive.getvalue()


LINES = "".join(json.dumps(record) + "\n" for record in RECORDS).encode()
WITH_EMPTY_ROWS = [*RECORDS[:3], {"style": "", "text": ""}, *RECORDS[3:], {"style": "", "text": ""}]
SAVED = {
    "list.json": json.dumps(RECORDS, indent=2).encode(),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}).encode(),
    "lines.json": LINES,
    "plain.csv": table(RECORDS),
    "excel.csv": table(WITH_EMPTY_ROWS, ";", [" Style", "TEXT "], above="\ufeffsep=;\r\nMy texts;\r\n;\r\n"),
    "quoted.csv": table(RECORDS, quoting=csv.QUOTE_ALL, lineterminator="\n"),
    "joined.csv": table(RECORDS[:9]) + table(RECORDS[9:]),
    "tabs.tsv": table(RECORDS, "\t"),
    "columns.parquet": parquet([{"n": 1, "Text": each["text"], "Style": each["style"]} for each in WITH_EMPTY_ROWS]),
    "a.jsonl.bz2": bz2.compress(LINES),
    "a.jsonl.xz": lzma.compress(LINES),
    "a.jsonl.zst": pa.compress(LINES, "zstd", asbytes=True),
    "a.csv.gz": gzip.compress(table(RECORDS)),
    "a.csv.zip": zipped(table(RECORDS)),
    "a.parquet.gz": gzip.compress(parquet(RECORDS)),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_format_gives_the_same_corpus(tmp_path, prepare, name):
    (tmp_path / name).write_bytes(SAVED[name])
    found, wanted = prepare(tmp_path / name), prepare(write_folders(tmp_path / "clean"))
    assert found.fingerprint == wanted.fingerprint
    assert found.manifest["skipped"] == {}


@pytest.mark.parametrize(("field", "place"), [("@file", "{}.jsonl"), ("@folder", "{}/part.jsonl")])
def test_a_style_comes_from_a_files_name_or_folder(tmp_path, prepare, field, place):
    for style, texts in DOCUMENTS.items():
        (path := tmp_path / "in" / place.format(style)).parent.mkdir(parents=True, exist_ok=True)
        write_lines(path, [{"text": text} for text in texts])
    wanted = prepare(write_folders(tmp_path / "clean"))
    assert prepare(tmp_path / "in", style_field=field).fingerprint == wanted.fingerprint


cells = st.text(st.sampled_from('ab ,;|\t"\né'), max_size=12).map(lambda text: tidy(f"x{text}x", keep_lines=True))


@given(rows=st.lists(st.tuples(cells, cells), min_size=1, max_size=6), separator=st.sampled_from(",;\t|"))
def test_a_table_reads_as_the_standard_library_wrote_it(tmp_path_factory, rows, separator):
    # Between tabs, such a cell can be the very bytes of two rows with stray quotation marks.
    assume(separator != "\t" or not any(re.search(r"\n[^\t\n]+\t|\t.*\n", cell) for row in rows for cell in row))
    records = [{"style": style, "text": text} for style, text in rows]
    (path := tmp_path_factory.mktemp("table") / "a.csv").write_bytes(table(records, separator))
    assert [record.fields for record in read_records(path, ["text", "style"])] == records


def test_quotation_marks_in_a_scripts_tsv_do_not_join_rows(tmp_path):
    texts = ['"Stop, he said.', "She went on.", 'It was a 12"', 'An empty "" pair.']
    (path := tmp_path / "a.tsv").write_text("style\ttext\n" + "".join(f"a\t{text}\n" for text in texts))
    assert [record.get("text") for record in read_records(path, ["text", "style"])] == texts


def test_indented_lines_in_a_spreadsheets_tsv_stay_in_their_cell(tmp_path):
    records = [{"style": "a", "text": "First.\n\tSecond."}, {"style": "b", "text": "Third."}]
    (path := tmp_path / "a.tsv").write_bytes(table(records, "\t"))
    assert [record.fields for record in read_records(path, ["text", "style"])] == records


def test_sentences_come_from_lines_or_from_records(tmp_path):
    (tmp_path / "a.txt").write_text("One here.\n\n Two there. \n")
    records = write_lines(tmp_path / "a.jsonl", [{"id": 0, "text": "One here."}, {"id": 1, "text": "Two there."}])
    assert read_sentences(tmp_path / "a.txt") == read_sentences(records) == ["One here.", "Two there."]


@pytest.mark.parametrize(("first", "second"), [(1, 1.0), ("Sci_Fi", "sci fi")])
def test_two_spellings_of_a_label_are_one_style(tmp_path, prepare, first, second):
    labels = [first, second, "other"] * len(RECORDS)
    records = [record | {"style": label} for record, label in zip(RECORDS, labels, strict=False)]
    assert prepare(write_lines(tmp_path / "a.jsonl", records)).styles == [str(first), "other"]


@given(texts=st.lists(st.text(max_size=40), max_size=6), block=st.integers(1, 50), indent=st.none() | st.just(1))
def test_json_reads_alike_wherever_its_blocks_end(tmp_path_factory, texts, block, indent):
    records = [{"text": text, "more": [1.5e-7, None, {"a": True}]} for text in texts]
    (path := tmp_path_factory.mktemp("json") / "a.json").write_text(json.dumps(records, indent=indent))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_files, "_BLOCK_CHARACTERS", block)
        assert [record.fields for record in read_records(path, ["text"])] == records


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b'style,text\na,"One\ntwo"\nb,Three, four\n', r"a\.csv, line 4 has more cells"),
        ("a.csv", b'style,text\na,"One\n', "line 2 has a stray or unclosed quotation mark"),
        ("a.csv", b"kind,body\na,One\n", "no header with the columns text, style"),
        ("a.csv", b"style,text\n,One two\n", "line 2 has an empty 'style'"),
        ("a.csv", "style,text\na,café\n".encode("cp1252"), "--encoding"),
        ("a.csv", "style,text\na,b\n".encode("utf-16-le"), "--encoding"),
        ("a.json", b'[\n{"style": "a", "text": "b"},\n{"style": "a" "text": "b"}]', "line 3 is not JSON"),
        ("a.json", b'[{"style": "a", "text": "b"},', "is not JSON"),
        ("a.parquet", parquet([{"style": "a", "text": 1}]), "row 1: 'text' should be text"),
        ("a.parquet", parquet(RECORDS)[:-20], r"a\.parquet cannot be read"),
    ],
)
def test_a_bad_record_is_named_with_its_line(tmp_path, prepare, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        prepare(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "style,text\nlegal\nlegal,one two\n"), ("a.jsonl", '{"text": "a b", "style": NaN}')]
)
def test_an_incomplete_first_record_is_named_beside_good_files(tmp_path, prepare, name, content):
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts" / "b.csv").write_bytes(table(RECORDS))
    (tmp_path / "texts" / name).write_text(content)
    with pytest.raises(UsageError, match=rf"{name}, line \d has no value"):
        prepare(tmp_path / "texts")


def test_other_columns_of_parquet_are_named_but_never_converted(tmp_path, prepare):
    columns = {"body": ["one two", "three four"], "at": pa.array([1, 2], pa.timestamp("ns"))}
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    assert texts_of(prepare(path, sentences=True, text_field="body"), "train")["sentences"]
    with pytest.raises(UsageError, match=r"its fields are \['body', 'at'\]"):
        prepare(path)


def test_a_zip_with_a_password_is_explained(tmp_path, prepare):
    with zipfile.ZipFile(tmp_path / "a.csv.zip", "w") as archive:
        archive.writestr("a.csv", table(RECORDS))
        archive.filelist[0].flag_bits |= 1
    with pytest.raises(UsageError, match="password"):
        prepare(tmp_path / "a.csv.zip")


def test_bad_records_are_skipped_only_on_request_and_counted(tmp_path, prepare):
    (path := tmp_path / "a.jsonl").write_bytes(LINES + b'{"text": \n{"text": "No style."}\n')
    corpus = prepare(path, skip_bad_records=True)
    assert corpus.manifest["skipped"] == {"bad records": {"count": 2, "first": f"{path}, line {len(RECORDS) + 1}"}}


def wrap(text, margin):
    return "\n".join(textwrap.fill(line, margin, break_on_hyphens=False) for line in text.split("\n"))


@pytest.mark.parametrize("margin", [60, 72, 80])
def test_wrapped_prose_is_unwrapped_and_verse_keeps_its_lines(tmp_path, prepare, margin):
    wrapped = write_folders(tmp_path / "wrapped", DOCUMENTS | {"legal": [wrap(t, margin) for t in DOCUMENTS["legal"]]})
    clean = prepare(write_folders(tmp_path / "clean"))
    assert set(texts_of(clean, "train")["verse"]) < set(DOCUMENTS["verse"])
    assert prepare(wrapped).fingerprint == clean.fingerprint != prepare(wrapped, keep_lines=True).fingerprint


def test_references_and_requests_are_read_as_corpora_are(tmp_path, capsys, run):
    def answers(*arguments):
        return cli(capsys, "generate", run, *arguments, "--seed", 0, "--max-new-tokens", 8)

    text, clean, saved = DOCUMENTS["legal"][0] + " Café.", tmp_path / "clean.txt", tmp_path / "saved.txt"
    clean.write_text(text)
    saved.write_bytes(wrap(text, 72).replace("\n", "\r\n").encode("cp1252"))
    wanted = answers("--context", "The tenant", "--reference", clean)
    assert answers("--context", "The tenant", "--reference", saved, "--encoding", "cp1252") == wanted

    requests = [{"id": "a", "context": "The tenant", "reference": text}]
    (tmp_path / "requests.csv").write_bytes(table(requests, ";", ["ID", "Context", "Reference"], above="\ufeff"))
    answers("--input", tmp_path / "requests.csv", "--out", tmp_path / "out.jsonl")
    assert read_lines(tmp_path / "out.jsonl") == [{"id": "a", "text": wanted.removesuffix("\n")}]


@given(authors=st.lists(st.integers(0, 11), min_size=len(RECORDS), max_size=len(RECORDS)))
def test_a_group_stays_in_one_split(tmp_path_factory, tokenizer_folder, authors):
    folder = tmp_path_factory.mktemp("groups")
    records = [each | {"author": f"Author {author}"} for each, author in zip(RECORDS, authors, strict=True)]
    source = write_lines(folder / "a.jsonl", records + records[::5])
    corpus = megastyle.prepare(source, folder / "corpus", tokenizer=tokenizer_folder, group_field="author")
    author_of = {each["text"]: each["author"] for each in records}
    splits = [[t for own in texts_of(corpus, split).values() for t in own] for split in ("train", "validation", "test")]
    assert sorted(text for split in splits for text in split) == sorted(author_of)
    authors = [{author_of[text] for text in split} for split in splits]
    assert sum(map(len, authors)) == len(set(author_of.values()))
    assert len(corpus.documents("train")) == 2
    assert splits[1] or len(set(author_of.values())) < 6
