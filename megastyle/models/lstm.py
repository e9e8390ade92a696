"""An LSTM in the place of GPT-2's trunk: for SALSA-TEXT's baselines, and for the judges of perplexity."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from megastyle.kernels.packing import Packing
from megastyle.models.gpt2 import Gpt2Shape
from megastyle.models.portable import UNSTEERED, Steering
from megastyle.models.transformer import INIT_STD, Cache, Execution
from megastyle.parallel.layers import Embedding


class LstmTrunk(nn.Module):
    def __init__(self, shape: Gpt2Shape, execution: Execution, reads_code: bool):
        super().__init__()
        self.dropout = execution.dropout
        self.token_embedding = Embedding(shape.vocabulary, shape.width, execution.group, INIT_STD)
        self.lstm = nn.LSTM(shape.width * (1 + reads_code), shape.width, shape.layers, batch_first=True)
        # The embedding is also the output matrix, and is too small an input and too weak an output without these.
        self.input_norm, self.final_norm = nn.LayerNorm(shape.width), nn.LayerNorm(shape.width)

    def forward(
        self, ids: Tensor, packing: Packing, steering: Steering = UNSTEERED, cache: Cache | None = None
    ) -> Tensor:
        """Every token comes with the code. With a cache, the sequences must be of one length."""
        inputs = packing.pad(F.dropout(self.input_norm(self.token_embedding(ids)), self.dropout, self.training))
        if steering.memory is not None:
            inputs = torch.cat([inputs, steering.memory.expand_as(inputs)], dim=2)
        outputs, state = self.lstm(inputs, cache and cache.kept.get(self))
        if cache:
            cache.kept[self] = state
        return F.dropout(self.final_norm(packing.unpad(outputs)), self.dropout, self.training)
