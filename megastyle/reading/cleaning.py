"""Takes from a text what came with its file and would pass for style: unseen spaces, and wrapping at a margin."""

import re
import unicodedata
from itertools import pairwise

from megastyle.errors import UsageError

_MARGINS, _WIDE = range(36, 161), 60
_BREAKS_FOR_A_NARROW_MARGIN = 6  # A few lines of verse can fill a narrow margin by chance.
_RAGGED = 0.9  # Some editors wrap a little early, to even the lines out.
_SINGLE_BREAK = re.compile(r"\n(?<!\n\n)(?!\n)")
_MARKUP = re.compile(r"\s*(?:[-*+•>|]\s|#|```|\d{1,2}[.)]\s)")
_SENTENCE_END = re.compile(r"""[.!?:…]["'”’)\]*_]*$""")  # noqa: RUF001


def clean_text(text: str, origin: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UsageError(f"{origin} has a broken character at position {error.start}. Remove it.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def tidy(text: str, keep_lines: bool = False) -> str:
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    text = "\n".join(line.rstrip() for line in text.strip().split("\n"))
    return text if keep_lines or not _SINGLE_BREAK.search(text) else _unwrap(text)


def _unwrap(text: str) -> str:
    """Joins the lines that ran to the margin, if the text is prose in which nearly all of them do."""
    lines = text.split("\n")
    breaks = {number: pair for number, pair in enumerate(pairwise(lines)) if _may_continue(*pair)}
    if not breaks:
        return text
    lengths = sorted(len(line) for line, _ in breaks.values())
    margin = lengths[len(lengths) * 19 // 20]  # A long address or a table may stick out.
    if margin not in _MARGINS:
        return text
    full = {
        number: (line, following)
        for number, (line, following) in breaks.items()
        if len(line) + 1 + len(following.split(maxsplit=1)[0]) > _RAGGED * margin
    }
    cut_short = sum(not _SENTENCE_END.search(line) for number, (line, _) in breaks.items() if number not in full)
    nearly_all = len(full) >= max(4 * cut_short, len(breaks) / 2, 1 if margin >= _WIDE else _BREAKS_FOR_A_NARROW_MARGIN)
    if not (nearly_all and _break_like_prose(list(full.values()))):
        return text
    pieces = [lines[0]]
    for number, (line, following) in enumerate(pairwise(lines)):
        hyphenated = line.endswith("-") and not line.endswith(" -")
        pieces += ["" if hyphenated else " ", following.lstrip()] if number in full else ["\n", following]
    return "".join(pieces)


def _may_continue(line: str, following: str) -> bool:
    """A list item, a heading or an indent begins something new."""
    if not (line and following) or line.startswith("#") or _MARKUP.match(following):
        return False
    return not (following[0].isspace() and not line[0].isspace() and _SENTENCE_END.search(line))


def _break_like_prose(breaks: list[tuple[str, str]]) -> bool:
    """Verse may have even lines too, but it begins them with capitals or ends them with punctuation."""
    small = sum(following.lstrip()[0].islower() for _, following in breaks)
    pauses = sum(line[-1] in ".,;:!?" for line, _ in breaks)
    return 2 * small >= len(breaks) >= 2 * pauses
