"""What a pass through each kind of network costs, for MFU and for `train --dry-run`."""

from collections.abc import Sequence
from enum import Enum

from megastyle.models.critics import Summarizer
from megastyle.models.gpt2 import Gpt2Shape
from megastyle.models.transformer import StackShape
from megastyle.training.task import Cost


class Gradients(Enum):
    """Which gradients follow a forward pass. The value is the passes over the weights in all."""

    NONE = 1
    INPUTS = 2
    WEIGHTS = 3


def stack_cost(shape: StackShape, lengths: Sequence[int], gradients: Gradients, recompute: bool) -> Cost:
    tokens, backward = sum(lengths), gradients is not Gradients.NONE
    again = backward and recompute
    weights = 2.0 * shape.layers * shape.width * (4 * shape.width + 2 * shape.hidden) * tokens
    attention = 2.0 * shape.layers * shape.width * sum(length**2 for length in lengths)  # Only the causal half.
    flops = weights * (gradients.value + again) + attention * (1 + 2 * backward + again)
    # Two norm inputs, q, k, v, attention's output and the activation's input; for weights, each layer's input too.
    per_block = 6 * shape.width + shape.hidden + (gradients is Gradients.WEIGHTS) * (3 * shape.width + shape.hidden)
    kept = 2 * shape.width * shape.layers + per_block if again else per_block * shape.layers
    return Cost(flops, backward * kept * tokens)


def linear_cost(inputs: int, outputs: int, rows: int, gradients: Gradients) -> Cost:
    return Cost(2.0 * inputs * outputs * rows * gradients.value, (gradients is Gradients.WEIGHTS) * inputs * rows)


def output_cost(shape: Gpt2Shape, tokens: int, gradients: Gradients) -> Cost:
    return linear_cost(shape.width, shape.vocabulary, tokens, gradients) + Cost(0, 0, logit_tokens=tokens)


def critic_cost(critic: Summarizer, lengths: Sequence[int], gradients: Gradients) -> Cost:
    projection = linear_cost(critic.input.in_features, critic.shape.width, sum(lengths), gradients)
    return projection + stack_cost(critic.shape, lengths, gradients, critic.stack.execution.recompute)
