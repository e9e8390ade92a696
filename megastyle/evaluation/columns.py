"""How each score is titled and shown, on the page and in the terminal."""

from megastyle.evaluation.bleu import ORDERS

COLUMNS = {
    "style": ("style %", 1),
    "named": ("named %", 1),
    "fluency": ("fluency", 2),
    "diversity": ("diversity", 2),
    "novelty": ("novelty", 2),
    "frechet": ("Frechet", 1),
    "distinct2": ("distinct 2-grams", 3),
    "copied4": ("copied 4-grams %", 1),
    "forward": ("forward perplexity", 1),
    "reverse": ("reverse perplexity", 1),
    "length": ("words", 1),
    **{f"bleu{order}": (f"BLEU-{order}", 3) for order in ORDERS},
    **{f"self_bleu{order}": (f"Self-BLEU-{order}", 3) for order in ORDERS},
}
"""Each score's title, and its decimals."""


def show(estimate: dict[str, float] | None, decimals: int) -> str:
    if estimate is None:
        return "-"
    return f"{estimate['value']:.{decimals}f} ± {(estimate['high'] - estimate['low']) / 2:.{decimals}f}"
