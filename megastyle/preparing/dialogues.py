"""The dialogues of a book, which are the documents of most of 21-Style's genres."""

import re
from collections.abc import Sequence

# An apostrophe is no quotation mark: an opening one follows no letter, and comes before a capital.
_SPEECH = re.compile(r"""["“«]\S|(?<!\w)['‘][A-Z]|^[—–] ?\w""")  # noqa: RUF001
_NARRATION_WITHIN, _FEWEST_SPEECHES = 1, 2


def find_dialogues(paragraphs: Sequence[str]) -> list[Sequence[str]]:
    """Runs of paragraphs with speech in them. One of narration may lie between two that have it."""
    runs: list[list[int]] = []
    for number, paragraph in enumerate(paragraphs):
        if _SPEECH.search(paragraph):
            if not runs or number - runs[-1][-1] > _NARRATION_WITHIN + 1:
                runs.append([])
            runs[-1].append(number)
    return [paragraphs[run[0] : run[-1] + 1] for run in runs if len(run) >= _FEWEST_SPEECHES]
