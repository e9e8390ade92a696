"""Train language models to continue any text in the style of an example."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from megastyle.errors import Stopped, UsageError

if TYPE_CHECKING:
    from megastyle.decoding.requests import Request
    from megastyle.decoding.sentence_model import SentenceModel
    from megastyle.decoding.style_code import StyleCode
    from megastyle.decoding.style_model import StyleModel
    from megastyle.evaluation.evaluate import evaluate
    from megastyle.pipeline.exporting import export
    from megastyle.pipeline.loading import load
    from megastyle.pipeline.sentences import load_sentences
    from megastyle.pipeline.training import train
    from megastyle.preparing.prepare import prepare

__all__ = [
    "Request",
    "SentenceModel",
    "Stopped",
    "StyleCode",
    "StyleModel",
    "UsageError",
    "evaluate",
    "export",
    "load",
    "load_sentences",
    "prepare",
    "train",
]

# Imported on first use, because torch alone takes over a second.
_HOMES = {
    "Request": "decoding.requests",
    "SentenceModel": "decoding.sentence_model",
    "StyleCode": "decoding.style_code",
    "StyleModel": "decoding.style_model",
    "evaluate": "evaluation.evaluate",
    "export": "pipeline.exporting",
    "load": "pipeline.loading",
    "load_sentences": "pipeline.sentences",
    "prepare": "preparing.prepare",
    "train": "pipeline.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'megastyle' has no attribute '{name}'")
    return getattr(import_module(f"megastyle.{_HOMES[name]}"), name)
