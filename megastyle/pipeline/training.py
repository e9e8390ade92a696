"""`train`, as the API and the commands call it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from megastyle.config.recipes import flatten, load_settings, without_effect
from megastyle.files import user_path
from megastyle.parallel.launcher import announced_rank
from megastyle.training.stopping import StopRequests

log = logging.getLogger(__name__)


def train(recipe: str | Path, corpus: str | Path, out: str | Path, overrides: Mapping[str, Any] | None = None) -> Path:
    """Trains each stage that the run `out` lacks. Raises `Stopped` after a signal or at `train.max_minutes`."""
    # Entered before the slow imports, so that a signal meanwhile still ends in an orderly stop.
    with StopRequests() as stop:
        settings = load_settings(recipe, overrides)
        if (unused := without_effect(settings, dict(flatten(overrides or {})))) and not announced_rank():
            log.warning("Warning: %s is another kind of model, and does not use %s.", recipe, ", ".join(unused))
        from megastyle.data.corpus import Corpus
        from megastyle.pipeline.stages import train_stages

        train_stages(settings, Corpus(user_path(corpus)), user_path(out), stop)
    return user_path(out)
