"""The learning rate, which follows from the step alone."""

import math

from megastyle.config.settings import Optimizer


def learning_rate(settings: Optimizer, step: int, steps: int) -> float:
    """For the update that leads to `step`, counted from 1."""
    if step <= settings.warmup_steps:
        return settings.lr * step / settings.warmup_steps
    if settings.schedule == "constant":
        return settings.lr
    progress = (step - 1 - settings.warmup_steps) / (steps - settings.warmup_steps)
    return settings.lr * (1 + math.cos(math.pi * progress)) / 2
