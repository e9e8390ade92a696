"""Finding a Hugging Face model's files, from a folder or a hub name."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

from megastyle.errors import UsageError
from megastyle.files import user_path


def fetch(name: str, patterns: list[str]) -> Path:
    """A folder that holds those of the model's files that match `patterns`."""
    if (folder := user_path(name)).is_dir():
        return folder
    if name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise UsageError(f"There is no folder {name}. Check the path.")
    # A mistyped runs/mine is also a valid name on the hub, where it could be a stranger's model.
    beside = [str(manifest.parent) for manifest in Path(name).parent.glob("*/run.json")]
    if "/" in name and (alike := get_close_matches(name, beside, n=1, cutoff=0.8)):
        raise UsageError(f"There is no folder {name}. Did you mean '{alike[0]}'?")
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class SlowDownloadBar(tqdm):
        """Shown only in a terminal, and not for what is in the cache already."""

        def __init__(self, *arguments: Any, **options: Any):
            super().__init__(*arguments, **options | {"delay": 2, "leave": False, "disable": None})

        def display(self, *arguments: Any, **options: Any) -> bool:
            """The hub redraws a finished bar whatever its delay."""
            return self.format_dict["elapsed"] >= self.delay and super().display(*arguments, **options)

    try:
        return Path(snapshot_download(name, allow_patterns=patterns, tqdm_class=SlowDownloadBar))
    except Exception as error:  # The hub's HTTP client has errors of its own.
        raise UsageError(
            f"'{name}' is not a folder, and could not be fetched from Hugging Face ({type(error).__name__}). "
            "Check the path, or the name and the network."
        ) from error
