"""From references of any length to their style codes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from megastyle.decoding.requests import Style
from megastyle.decoding.style_code import StyleCode
from megastyle.kernels.packing import Packing
from megastyle.models.generator import Generator
from megastyle.models.portable import pool_codes, reference_windows

_ENCODED_AT_ONCE = 32


class ReferenceCodes:
    """It keeps each code, so that a reference shared by many requests is encoded once."""

    def __init__(self, generator: Generator, window: int):
        self.generator, self.window = generator, window
        self.device = generator.decoder.trunk.position_embedding.device
        self._known: dict[tuple[int, ...], Tensor] = {}

    def of_familiar(self, styles: Sequence[Style]) -> Tensor:
        """Zeros for a strange style. The aids would drop its code, so the encoder need not run."""
        nothing = StyleCode(torch.zeros(self.generator.settings.code_width + len(self.generator.styles)), "")
        return self.of([nothing if self._is_strange(style) else style for style in styles])

    @torch.no_grad()
    def of(self, styles: Sequence[Style]) -> Tensor:
        references = [each for style in styles if isinstance(style, list) for each in style if each not in self._known]
        windows = {reference: reference_windows(reference, self.window) for reference in references}
        pending = [window for own in windows.values() for window in own]
        encoded: list[Tensor] = []
        for start in range(0, len(pending), _ENCODED_AT_ONCE):
            encoded += self.generator.encode(*Packing.pack(pending[start : start + _ENCODED_AT_ONCE], self.device))
        in_order = iter(encoded)
        for reference, own in windows.items():
            self._known[reference] = pool_codes(torch.stack([next(in_order) for _ in own]), own)
            if lexicon := self.generator.lexicon:
                self._known[reference] = torch.cat([self._known[reference], lexicon.resemblance(reference)])
        return torch.stack(
            [
                style.vector.to(self.device)
                if isinstance(style, StyleCode)
                else torch.stack([self._known[reference] for reference in style]).mean(0)
                for style in styles
            ]
        )

    def _is_strange(self, style: Style) -> bool:
        lexicon = self.generator.lexicon
        return bool(lexicon and isinstance(style, list) and not any(lexicon.resemblance(each).any() for each in style))
