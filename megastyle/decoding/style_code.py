"""A style as the generator holds it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from megastyle.errors import UsageError
from megastyle.files import replace_file, user_path

CODE_VERSION = 1
_FORMAT = "megastyle-style-code"


@dataclass(frozen=True, eq=False)
class StyleCode:
    vector: Tensor
    model: str
    """The fingerprint of the generator that made it. It means nothing to another."""

    def save(self, path: str | Path) -> None:
        metadata = {"format": _FORMAT, "version": str(CODE_VERSION), "model": self.model}
        replace_file(user_path(path), save({"code": self.vector.contiguous()}, metadata))

    @classmethod
    def load(cls, path: str | Path) -> "StyleCode":
        try:
            with safe_open(user_path(path), "pt") as file:
                metadata = file.metadata() or {}
                if metadata.get("format") != _FORMAT:
                    raise UsageError(f"{path} is not a style code. Write one with StyleCode.save.")
                if int(metadata["version"]) > CODE_VERSION:
                    raise UsageError(f"{path} was written by a newer megastyle. Upgrade it.")
                return cls(file.get_tensor("code"), metadata["model"])
        except (SafetensorError, OSError) as error:
            raise UsageError(f"{path} cannot be read as a style code ({error}).") from error

    @classmethod
    def blend(cls, codes: Sequence["StyleCode"], weights: Sequence[float] | None = None) -> "StyleCode":
        """The weighted mean. Weights are equal by default, and are scaled to sum to 1."""
        weights = [1.0] * len(codes) if weights is None else weights
        if len(weights) != len(codes) or not (isfinite(sum(weights)) and sum(weights) > 0):
            raise UsageError("A blend needs at least one code, and a weight for each, with a sum above 0.")
        if not all(isinstance(code, StyleCode) for code in codes):
            raise UsageError("A blend takes style codes. Make each with model.encode(text).")
        if len({code.model for code in codes}) > 1:
            raise UsageError("These codes come from different models. Encode all the references with one.")
        shares = torch.tensor(weights, dtype=torch.float32) / sum(weights)
        return cls(shares @ torch.stack([code.vector for code in codes]), codes[0].model)
