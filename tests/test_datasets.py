"""The shipped data sets, on a few model-written records in each release's own format."""

import gzip
import io
import json
import shutil
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from megastyle.config.datasets import Holdout, load_dataset
from megastyle.errors import UsageError
from megastyle.preparing.dialogues import find_dialogues
from tests.helpers import texts_of

TOPICS = {
    "opinion": "We think that readers deserve better",
    "sport": "The striker scored a goal in the match",
    "politics": "The senator lost the vote on the bill",
    "technology": "The phone has a faster chip",
    "sciences": "Astronomers found a distant galaxy",
    "business": "Shares fell as profits shrank",
    "entertainment": "The singer won an award for her album",
    "life": "Bake the bread for your weekend guests",
    "news": "Police closed the flooded road",
}
GENRES = {
    "poetry": "Fiction\tPoetry\tThemes & motifs",
    "plays": "Plays\tDrama",
    "childrensbooks": "Category: Fiction\tChildren\u2019s books\tAnimals",
    "sciencefiction": "Fiction\tScience fiction\tSpace opera",
    "fantasy": "Fiction\tFantasy\tEpic",
    "thriller": "Fiction\tThriller & suspense\tAction & suspense",
    "adventure": "Fiction\tAdventure\tSea adventures",
    "romance": "Fiction\tRomance\tParanormal",
}


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def tarred(member, text):
    archive, entry = io.BytesIO(), tarfile.TarInfo(member)
    entry.size = len(text)
    with tarfile.open(fileobj=archive, mode="w:gz") as file:
        file.addfile(entry, io.BytesIO(text.encode()))
    return archive.getvalue()


def dialogue(genre, number):
    return f'"Is this {genre} {number}?" she asked.\n\nHe thought about it.\n\n"It is," he said.'


def book(genre):
    return "\n\nThe night went by.\n\nSo did the day.\n\n".join(["Chapter One", dialogue(genre, 1), dialogue(genre, 2)])


def release_files():
    articles = [
        {"text": f"{text}, report {n}.\nMore follows.", "url": f"https://example.org/news/{topic}/{n}"}
        for topic, text in TOPICS.items()
        for n in range(3)
    ]
    articles = [each | {"url": each["url"].replace("/news/news/", "/world/")} for each in articles]
    articles.append({"text": "A late goal by the striker won the match.", "url": "https://example.org/2018/1"})
    listed = [
        {"page": f"https://example.org/books/view/{n}", "genres": [path]} for n, path in enumerate(GENRES.values())
    ]
    files = {f"books/out_txts/{n}__a-{genre}-book.txt": book(genre) for n, genre in enumerate(GENRES)}
    files |= {f"books/out_txts/{n + 10}__more.txt": f"More {genre}." for n, genre in enumerate(["poetry", "plays"])}
    listed += [{"page": f"https://example.org/books/view/{n + 10}", "genres": listed[n]["genres"]} for n in range(2)]
    businesses = [("h", "Hotels & Travel, Hotels"), ("r", "Hotels & Travel, Taxis"), ("n", None)]
    return files | {
        "realnews.tar.gz": tarred("realnews/realnews.jsonl", lines(articles) + "{broken\n"),
        "cnn/stories/0a.story": "The senator won the vote.\n\nThe bill passed.\n\n@highlight\n\nA summary",
        "cnn/stories/0b.story": "\n\n@highlight\n\nOnly a summary",
        "books/url_list.jsonl": lines(listed),
        "books/out_txts/99__unlisted.txt": "A book of no genre.",
        "2015/Science_fiction/1.txt": book("space"),
        "yelp/yelp_academic_dataset_business.json": lines({"business_id": b, "categories": c} for b, c in businesses),
        "yelp/yelp_academic_dataset_review.json": lines({"business_id": b, "text": f"I liked {b}."} for b in "hrn"),
        "amazon/Books.txt.gz": gzip.compress(b"product/title: A\nreview/text: Note: good &amp; cheap \xff\n\n"),
        "amazon/reviews_Toys_5.json.gz": gzip.compress(b"{'reviewText': 'A fine toy.'}\n"),
        "amazon/Pets.jsonl": lines([{"text": "The cat likes it."}]),
        "aclImdb/train/pos/0_9.txt": "A fine film.<br /><br />See it.",
        "aclImdb/test/neg/0_1.txt": "A dull film.",
        "aclImdb/train/urls_pos.txt": "https://example.org/title/1",
        "Datafiniti_Hotel_Reviews.csv": "name,reviews.text\nInn,The room was clean and qui... More\n",
        "Hotel_Reviews.csv": "Negative_Review,Positive_Review\nNo Negative, Good bed \n Thin walls , Kind staff \n",
        "azlyrics_lyrics_a.csv": '"ARTIST_NAME","ARTIST_URL","SONG_NAME","SONG_URL","LYRICS"\n'
        '"a","u","s","u","she said "go","stay", oh"\n"a","u","t","u","la la, la la"\n',
    }


@pytest.fixture
def downloads(tmp_path):
    for name, content in release_files().items():
        (path := tmp_path / "downloads" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / "downloads"


def contents(corpus):
    splits = [texts_of(corpus, split) for split in ("train", "validation", "test")]
    return {style: {text for split in splits for text in split.get(style, ())} for style in corpus.styles}


def test_3_style_has_news_books_and_reviews(downloads, prepare):
    found = contents(prepare(downloads, dataset="3style"))
    assert {style: len(texts) for style, texts in found.items()} == {"book": 12, "news": 29, "review": 11}
    assert "The senator won the vote.\n\nThe bill passed." in found["news"]
    assert "Police closed the flooded road, report 0.\n\nMore follows." in found["news"]
    assert book("romance") in found["book"]
    assert found["review"] == {
        *("I liked h.", "I liked r.", "I liked n."),
        *("Note: good & cheap \ufffd", "A fine toy.", "The cat likes it."),
        *("A fine film.\n\nSee it.", "A dull film."),
        *("The room was clean and", "Good bed", "Kind staff\n\nThin walls"),
    }


def test_21_style_has_topics_genres_and_kinds_of_review(downloads, prepare):
    corpus = prepare(downloads, dataset="21style")
    found = contents(corpus)
    assert set(found) == {*TOPICS, *GENRES, "yelp", "hotel", "movie", "lyrics"} and len(found) == 21
    for topic, text in TOPICS.items():
        assert sum(each.startswith(text) for each in found[topic]) == 3
    assert "A late goal by the striker won the match." in found["sport"]
    assert "The senator won the vote.\n\nThe bill passed." in found["politics"]
    assert found["romance"] == {dialogue("romance", 1), dialogue("romance", 2)}
    assert dialogue("space", 1) in found["sciencefiction"]
    assert found["poetry"] == {book("poetry"), "More poetry."}
    assert found["yelp"] == {"I liked r.", "I liked n."} and "I liked h." in found["hotel"]
    assert found["lyrics"] == {'she said "go","stay", oh', "la la, la la"}
    assert {reason: own["count"] for reason, own in corpus.manifest["skipped"].items()} == {
        "bad records": 1,
        "texts of fewer than two tokens": 1,
        "texts that fit no style": 1,
        "paragraphs outside dialogues": 35,
    }


def test_a_missing_source_is_named_with_where_to_get_it(downloads, prepare):
    shutil.rmtree(downloads / "aclImdb")
    with pytest.raises(UsageError, match=r"IMDB: aclImdb.*from https://ai\.stanford\.edu"):
        prepare(downloads, dataset="3style")
    assert len(contents(prepare(downloads, dataset="3style", without=["imdb"]))["review"]) == 9
    (downloads / "books" / "url_list.jsonl").unlink()
    with pytest.raises(UsageError, match=r"BookCorpus needs url_list\.jsonl"):
        prepare(downloads, dataset="21style", without=["imdb"])


def test_the_papers_hold_out_sizes(tmp_path, prepare):
    assert load_dataset("3style").holdout == Holdout(validation=0.1, test=6000 // 3)
    assert load_dataset("21style").holdout == Holdout(validation=0.1, test=21000 // 21)
    (tmp_path / "a.jsonl").write_text(lines({"text": f"Text {n}.", "style": n % 2} for n in range(400)))
    (tmp_path / "own.yaml").write_text("{holdout: {validation: 0.1, test: 7}, sources: {a: {files: [a.jsonl]}}}")
    splits = prepare(tmp_path / "a.jsonl", dataset=tmp_path / "own.yaml").manifest["splits"]
    assert [split["0"]["documents"] for split in splits.values()] == [173, 20, 7]


def test_the_open_set_is_streamed_as_it_is_read_from_disk(tmp_path, prepare):
    tables = {
        "CNN-DailyMail": ("cnn_dailymail/3.0.0", "article", ["Rain fell.", "Snow fell."]),
        "Gutenberg": ("gutenberg_english/data", "TEXT", ["One\r\n\r\n\r\n\r\nIt began.", "It ended."]),
        "Yelp": ("yelp_review_full/yelp_review_full", "text", ['So \\"good\\".\\nGo.']),
        "IMDB": ("imdb/plain_text", "text", ["Dull.<br /><br />Long."]),
    }
    for folder, column, texts in tables.values():
        (tmp_path / "hub" / folder).mkdir(parents=True)
        pq.write_table(pa.table({column: texts}), tmp_path / "hub" / folder / "train-00000-of-00001.parquet")
    urls = {name: {"url": f"file://{tmp_path}/hub/{folder}/*.parquet"} for name, (folder, *_) in tables.items()}
    (tmp_path / "local.yaml").write_text(json.dumps({"extends": "open-3style", "sources": urls}))
    streamed = prepare(dataset=tmp_path / "local.yaml")
    assert streamed.fingerprint == prepare(tmp_path / "hub", dataset=tmp_path / "local.yaml").fingerprint
    assert contents(streamed) == {
        "book": {"One\n\nIt began.", "It ended."},
        "news": {"Rain fell.", "Snow fell."},
        "review": {'So "good".\nGo.', "Dull.\n\nLong."},
    }


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"text": ["body"]}, "no value for 'body'"),
        ({"replace": [["cat", r"\1"]]}, "does not fit cat"),
        ({"join": {"pattern": "x"}, "rules": {"a": "b"}}, "a group in its pattern"),
    ],
)
def test_a_mistake_in_a_source_is_named(tmp_path, prepare, keys, message):
    (tmp_path / "a.jsonl").write_text('{"text": "one two", "style": "a"}')
    (tmp_path / "set.yaml").write_text(json.dumps({"sources": {"own": {"files": ["a.jsonl"], **keys}}}))
    with pytest.raises(UsageError, match=message):
        prepare(tmp_path, dataset=tmp_path / "set.yaml")


def test_kept_repeats_give_one_corpus_wherever_their_file_lies(tmp_path, prepare):
    source = {"files": ["a.txt"], "format": "lines", "style": "all", "keep_repeats": True}
    (recipe := tmp_path / "set.yaml").write_text(json.dumps({"sources": {"own": source}}))
    corpora = []
    for folder in (tmp_path / "here", tmp_path / "there"):
        folder.mkdir()
        (folder / "a.txt").write_text("one two\nthree four\n" * 20)
        corpora.append(prepare(folder, dataset=recipe, sentences=True))
    assert corpora[0].fingerprint == corpora[1].fingerprint
    assert sum(part["all"]["documents"] for part in corpora[0].manifest["splits"].values()) == 40


def test_an_apostrophe_is_no_speech():
    narration = ["It was Ann's day.", "The boys' dog ran off."]
    assert find_dialogues(narration * 2) == []
    assert find_dialogues(["'Go,' she said.", "\u2014 Why?", *narration]) == [["'Go,' she said.", "\u2014 Why?"]]
