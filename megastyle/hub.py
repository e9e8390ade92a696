"""Finding a Hugging Face model's files, from a folder or a hub name."""

from pathlib import Path

from megastyle.errors import UsageError


def fetch(name: str, patterns: list[str]) -> Path:
    """A folder that holds those of the model's files that match `patterns`."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    if name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise UsageError(f"There is no folder {name}. Check the path.")
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # The hub's HTTP client has errors of its own.
        raise UsageError(
            f"'{name}' is not a folder, and could not be fetched from Hugging Face ({type(error).__name__}). "
            "Check the path, or the name and the network."
        ) from error
