"""Shares the making of parts between processes. Which process makes a part has no effect on it."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from megastyle.files import digest, replace_file
from megastyle.preparing.documents import Feed
from megastyle.preparing.parts import PartWriter, in_runs
from megastyle.preparing.workspace import Workspace
from megastyle.reading.input_files import InputFile

PART_CHARACTERS = 2**24
_PARTS_FOR_EACH_READER = 2  # Every reader of a file parses all of it, so a file takes only as many as it can keep busy.
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Bundle:
    """Small files of one source that make about one part, or one file that makes many."""

    feed: Feed
    files: Sequence[InputFile]
    name: str
    """Changes with anything that would change its parts."""

    @property
    def size(self) -> int:
        return sum(file.state[0] for file in self.files)


def bundle_files(feed: Feed, settings: Any) -> Iterator[Bundle]:
    runs: list[list[InputFile]] = []
    size = PART_CHARACTERS
    for file in feed.files:
        if size + file.state[0] >= PART_CHARACTERS:
            runs.append([])
            size = 0
        runs[-1].append(file)
        size += file.state[0]
    for files in runs:
        states = [file.state for file in (*files, *feed.joined)]
        yield Bundle(feed, files, digest([settings, feed.source.model_dump(), states]))


def has_costly_parts(folder: Path) -> bool:
    """Whether a workspace holds more than a few seconds' work."""
    return sum(path.stat().st_size for path in folder.glob("*.part")) > PART_CHARACTERS // 4


class PartMaker:
    def __init__(self, workspace: Workspace, writer: PartWriter, on_part: Callable[[Path], object]):
        self.workspace, self.writer, self.on_part = workspace, writer, on_part

    def make(self, bundles: Sequence[Bundle]) -> list[Path]:
        """Returns all the parts in order, once this process or others have made them."""
        unfinished = bundles
        while unfinished := [each for each in unfinished if not (self._is_done(each) or self._read(each))]:
            time.sleep(_POLL_SECONDS)
        return [part for bundle in bundles for part in self._parts(bundle) or ()]

    def _read(self, bundle: Bundle) -> bool:
        """Makes the parts that nobody else has taken, if the bundle has room for one more reader."""
        for seat in range(1 + bundle.size // (_PARTS_FOR_EACH_READER * PART_CHARACTERS)):
            with self.workspace.lock(f"{bundle.name} reader {seat}", wait=False) as seated:
                if not seated:
                    continue
                count = 0
                for count, entries in enumerate(in_runs(bundle.feed.entries(bundle.files), PART_CHARACTERS), start=1):
                    part = self._part(bundle, count)
                    with self.workspace.lock(part.name, wait=False) as taken:
                        if taken and not part.exists():
                            self.writer.write(part, bundle.feed, entries)
                            self.on_part(part)
                replace_file(self.workspace.folder / f"{bundle.name}.count", str(count))
            return self._is_done(bundle)
        return False

    def _is_done(self, bundle: Bundle) -> bool:
        """Waits for parts that are being made. One that is missing after that was left by a process that died."""
        if (parts := self._parts(bundle)) is None:
            return False
        for part in parts:
            with self.workspace.lock(part.name, wait=True, shared=True):
                if not part.exists():
                    return False
        return True

    def _parts(self, bundle: Bundle) -> list[Path] | None:
        """None until a reader has come to its end."""
        count = self.workspace.folder / f"{bundle.name}.count"
        return [self._part(bundle, n + 1) for n in range(int(count.read_bytes()))] if count.exists() else None

    def _part(self, bundle: Bundle, number: int) -> Path:
        return self.workspace.folder / f"{bundle.name}-{number}.part"
