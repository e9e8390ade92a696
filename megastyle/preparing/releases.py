"""Finds the files of a data set's sources among the releases that a user has downloaded."""

from collections.abc import Sequence
from pathlib import Path, PurePath

from megastyle.config.datasets import Dataset, Source
from megastyle.errors import UsageError, suggest
from megastyle.preparing.documents import Feed
from megastyle.reading.input_files import InputFile, visible_files
from megastyle.reading.record import plain_name


def find_releases(dataset: Dataset, inputs: Sequence[Path], without: Sequence[str], encoding: str) -> list[Feed]:
    sources = [each.model_copy(update={"name": each.name or key}) for key, each in dataset.sources.items() if each]
    names = {plain_name(source.name): source.name for source in sources}
    for name in without:
        if plain_name(name) not in names:
            raise UsageError(f"The data set has no source '{name}'. {suggest(name, names.values())}")
    sources = [source for source in sources if plain_name(source.name) not in map(plain_name, without)]
    found = [InputFile(path) for root in inputs for path in visible_files(root)]
    feeds = [_feed(source, found, encoding) for source in sources]
    present = {feed.source.name for feed in feeds if feed.files}
    missing: dict[str, list[Source]] = {}
    for source in sources:
        if source.name not in present:
            missing.setdefault(source.name, []).append(source)
    if missing:
        lines = [
            f"  {name}: {' or '.join(pattern for form in forms for pattern in form.files)}, from {forms[0].home}"
            for name, forms in missing.items()
        ]
        where = ", ".join(map(str, inputs)) or "the inputs"
        raise UsageError("\n".join([f"These sources are not in {where}. Add them, or give --without NAME.", *lines]))
    return [feed for feed in feeds if feed.files]


def _feed(source: Source, found: Sequence[InputFile], encoding: str) -> Feed:
    def matching(patterns: Sequence[str]) -> list[str | Path]:
        return [
            file.location
            for file in found
            if any(file.plain_path.match(pattern) or PurePath(file.location).match(pattern) for pattern in patterns)
        ]

    locations = matching(source.files) or _remote(source)
    joined = matching(source.join.files) if source.join else []
    if locations and source.join and not joined:
        raise UsageError(
            f"{source.name} needs {' or '.join(source.join.files)} beside {locations[0]}. Get it from {source.home}."
        )
    # Crawls have broken bytes, and nobody can mend a hundred gigabytes of them.
    files, others = (
        [InputFile(each, encoding, "replace", source.member) for each in own] for own in (locations, joined)
    )
    return Feed(source, files, others)


def _remote(source: Source) -> list[str | Path]:
    if source.url is None:
        return []
    from fsspec.core import url_to_fs

    try:
        system, pattern = url_to_fs(source.url)
        return [system.unstrip_protocol(path) for path in sorted(system.glob(pattern))]
    except Exception as error:  # Each protocol's client has errors of its own.
        raise UsageError(
            f"{source.name} cannot be listed at {source.url} ({type(error).__name__}). Check the network, or download "
            f"it from {source.home} and name its folder."
        ) from error
