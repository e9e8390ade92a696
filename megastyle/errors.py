"""The errors that a user is meant to read."""

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """Something that the user can mend. The message names the cause and the remedy."""


class Stopped(Exception):
    """Training saved its state and stopped early, as asked. The same call resumes it."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped word."""
    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=0)
    return f"Did you mean '{nearest[0]}'?"
