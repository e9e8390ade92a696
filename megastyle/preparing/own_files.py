"""Finds the texts in a user's own files and folders, and where each gets its style from."""

from collections.abc import Sequence
from itertools import groupby, islice
from pathlib import Path

from megastyle.config.datasets import Source
from megastyle.errors import UsageError
from megastyle.preparing.documents import FILE, FOLDER, OPENING_RECORDS, Feed, Skipped
from megastyle.reading.formats import FORMATS, READERS, holds_records
from megastyle.reading.input_files import DECOMPRESSORS, InputFile, is_own_output, is_visible, visible_files
from megastyle.reading.record import NoSuchField

_KINDS = f"{', '.join(FORMATS)} (also as {', '.join(DECOMPRESSORS)})"


class OwnFiles:
    def __init__(self, inputs: Sequence[Path], source: Source, encoding: str, skipped: Skipped):
        """`source` says how records are read. Text files have no fields, and take their style from their place."""
        self.source, self.encoding, self.skipped = source, encoding, skipped
        self.style_folders: list[str] = []
        """Each names a style, even if it turns out to hold no text."""
        self._text_files: dict[InputFile, str] = {}
        self._record_files: list[InputFile] = []
        self._loose_files: list[InputFile] = []
        for path in inputs:
            self._scan(path)
        if not (self._record_files or source.style_field in ("style", FILE, FOLDER)):
            raise UsageError("Text files have no fields. Drop --style-field, or give it @file or @folder.")
        # Loose files of one folder are a style each; those of several folders take their folder's name.
        folders = {Path(file.plain_path.parent) for file in self._loose_files}
        by_file = not self._text_files and len({folder.resolve() for folder in folders}) == 1
        self._text_files |= {file: file.plain_path.stem if by_file else file.folder for file in self._loose_files}

    @property
    def _styled_by_name(self) -> bool:
        return self.source.style_field in (FILE, FOLDER)

    def feeds(self) -> list[Feed]:
        feeds = []
        for style, files in groupby(self._text_files, key=self._text_files.__getitem__):
            changes = {"text": ("text",), "style": None if self._styled_by_name else " ".join(style.split())}
            feeds.append(Feed(self.source.model_copy(update=changes), list(files)))
        return [*feeds, Feed(self.source, self._record_files)]

    def _scan(self, root: Path) -> None:
        files = [InputFile(path, self.encoding) for path in visible_files(root)]
        texts = [file for file in files if FORMATS.get(file.suffix) == "text"]
        records = self._with_texts([file for file in files if holds_records(file)], bool(texts))
        if not (texts or records):
            found = "No texts were found in" if root.is_dir() else "There is no reader for"
            raise UsageError(f"{found} {root}. prepare reads {_KINDS}. Save other documents as plain text.")
        for file in files:
            if file.suffix not in FORMATS:
                self.skipped.add("files of another kind", file)
        self._record_files += records
        places = {file: Path(file.location).relative_to(root).parts for file in texts}
        nested = {file: place[0] for file, place in places.items() if len(place) > 1}
        loose = [file for file in texts if file not in nested]
        if not (nested or records):
            self._loose_files += loose
            return
        for file in loose:
            self.skipped.add("text files outside a style's folder", file)
        self._text_files |= nested
        if nested and not records and not self._styled_by_name:
            folders = [path for path in root.iterdir() if path.is_dir() and is_visible(path.name)]
            with_texts = set(nested.values())
            self.style_folders += sorted(
                path.name
                for path in folders
                if path.name in with_texts or not any(map(is_own_output, path.glob("**/")))
            )

    def _with_texts(self, files: list[InputFile], beside_texts: bool) -> list[InputFile]:
        """Folders of texts often hold a table or a JSON file about them. Alone, such a file is a mistake."""
        useful = [file for file in files if FORMATS[file.suffix] == "jsonl" or self._has_text_field(file, beside_texts)]
        if not (useful or beside_texts):
            return files
        for file in sorted(set(files).difference(useful), key=str):
            self.skipped.add(f"files without a readable field '{self.source.text[0]}'", file)
        return useful

    def _has_text_field(self, file: InputFile, beside_texts: bool) -> bool:
        try:
            opening = list(islice(READERS[FORMATS[file.suffix]](file, self.source.text), OPENING_RECORDS))
        except UsageError as error:
            return not (beside_texts or isinstance(error, NoSuchField))  # If it is kept, reading it tells the cause.
        unreadable = bool(opening and opening[0].problem)
        return unreadable or any(record.has(self.source.text[0]) for record in opening)
