"""`prepare`, as the API and the command call it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from megastyle.data.corpus import Corpus
from megastyle.data.tokenizer import GPT2_TOKENIZER
from megastyle.errors import UsageError
from megastyle.files import user_path
from megastyle.preparing.options import Options
from megastyle.preparing.preparation import Preparation
from megastyle.preparing.sentence_files import can_only_be_sentences
from megastyle.preparing.vocabulary import SENTENCEPIECE


def prepare(
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    text_field: str = "text",
    style_field: str = "style",
    group_field: str | None = None,
    dataset: str | Path | None = None,
    without: Sequence[str] = (),
    sentences: bool = False,
    tokenizer: str | None = None,
    vocabulary: int | None = None,
    max_tokens: int | None = None,
    encoding: str = "utf-8",
    keep_lines: bool = False,
    skip_bad_records: bool = False,
    on_progress: Callable[[int], object] = lambda tokens: None,
) -> Corpus:
    """Turns files and folders of texts into a corpus in `out`. The same call resumes, or helps one that is running."""
    paths = list(map(user_path, [inputs] if isinstance(inputs, str | Path) else inputs))
    sentences = sentences or (not dataset and can_only_be_sentences(paths))
    usual_tokenizer, usual_length = (SENTENCEPIECE, 50) if sentences else (GPT2_TOKENIZER, 512)
    options = Options(
        inputs=list(map(str, paths)),
        sentences=sentences,
        out=str(user_path(out)),
        text_field=text_field,
        style_field=style_field,
        group_field=group_field,
        dataset=str(dataset) if dataset else None,
        without=list(without),
        tokenizer=str(tokenizer or usual_tokenizer),
        vocabulary=vocabulary,
        max_tokens=usual_length if max_tokens is None else max_tokens,
        encoding=encoding,
        keep_lines=keep_lines,
        skip_bad_records=skip_bad_records,
    )
    preparation = Preparation(options)
    try:
        preparation.run(on_progress)
    except UsageError:
        for feed in preparation.feeds:  # Skipped records may hide the true cause.
            if feed.source.skip_bad_records:
                feed.check_opening()
        raise
    return Corpus(user_path(out))
