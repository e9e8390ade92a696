"""The errors that a user is meant to read."""

import difflib
import errno
from collections.abc import Iterable


class UsageError(Exception):
    """Something that the user can mend. The message names the cause and the remedy."""


class Stopped(Exception):
    """Training saved its state and stopped early, as asked. The same call resumes it."""


def explain(error: UsageError | OSError) -> str:
    if isinstance(error, UsageError):
        return str(error)
    remedy = "Make room on the disk" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Check the path and its rights"
    return f"{error.filename or 'A file'} cannot be used: {error.strerror or error}. {remedy}, then try again."


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped word."""
    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=0)
    return f"Did you mean '{nearest[0]}'?"
