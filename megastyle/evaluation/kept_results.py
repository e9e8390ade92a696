"""Results kept on disk, so that an evaluation resumes, and adds a system cheaply."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from megastyle.files import digest, replace_file
from megastyle.parallel.mesh import Mesh


def keep(folder: Path, identity: Any, compute: Callable[[], Any], mesh: Mesh) -> Any:
    """What an earlier evaluation worked out for `identity`, or else what `compute` gives."""
    path = folder / "results" / f"{digest(identity)}.json"
    if (kept := mesh.on_leader(lambda: json.loads(path.read_bytes()) if path.is_file() else None)) is not None:
        return kept
    result = compute()
    mesh.on_leader(lambda: replace_file(path, json.dumps(result)))
    return result
