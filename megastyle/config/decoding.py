"""The options of `generate`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from math import inf
from numbers import Integral, Real
from typing import Any, Self

from megastyle.errors import UsageError

_ACCEPTED: dict[Any, tuple[Any, str]] = {
    int: (Integral, "a whole number"),
    int | None: (Integral | None, "a whole number"),
    float: (Real, "a number"),
    float | None: (Real | None, "a number"),
    bool: (bool, "True or False"),
}


@dataclass(frozen=True)
class Decoding:
    max_new_tokens: int = 64
    min_new_tokens: int = 0
    """The end-of-text token is barred until then."""
    temperature: float = 0.9
    """0 is greedy."""
    top_k: int = 40
    """0 keeps every token."""
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    """Multiplies the log-probability of each token that is already in the text."""
    seed: int | None = None
    """None draws a new one."""
    strength: float | None = None
    """Weight of guidance, and of the words favoured. None is the default one, or none at all with `code_only`."""
    code_only: bool = False
    """The code alone: no reference in the prompt, and no check on repeats."""
    batch_size: int = 32
    """Requests decoded at once. It does not change the texts."""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        kinds = {field.name: field.type for field in fields(cls)}
        for name, value in options.items():
            if name not in kinds:
                raise UsageError(f"There is no option '{name}'. The options are {', '.join(kinds)}.")
            accepted, wanted = _ACCEPTED[kinds[name]]
            if not isinstance(value, accepted) and not (kinds[name] is bool and value in (True, False)):
                raise UsageError(f"{name} is {value!r}; it must be {wanted}.")
        return cls(**options)

    def __post_init__(self) -> None:
        rules = {
            "max_new_tokens": (self.max_new_tokens >= 1, "1 or more"),
            "min_new_tokens": (
                0 <= self.min_new_tokens <= self.max_new_tokens,
                f"from 0 to max-new-tokens ({self.max_new_tokens})",
            ),
            "temperature": (0 <= self.temperature < inf, "0 or more"),
            "top_k": (self.top_k >= 0, "0 or more"),
            "top_p": (0 < self.top_p <= 1, "above 0 and at most 1"),
            "repetition_penalty": (0 < self.repetition_penalty < inf, "above 0"),
            "seed": (self.seed is None or self.seed >= 0, "0 or more"),
            "strength": (self.strength is None or 0 <= self.strength < inf, "0 or more"),
            "batch_size": (self.batch_size >= 1, "1 or more"),
        }
        for name, (holds, wanted) in rules.items():
            if not holds:
                raise UsageError(f"{name.replace('_', '-')} is {getattr(self, name)}; it must be {wanted}.")
