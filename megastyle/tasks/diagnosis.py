"""The two ways in which the GAN fails while its losses look healthy."""

_LEAST_CODE_GAIN, _LEAST_DISCRIMINATOR_LOSS, _LEAST_DISCRIMINATOR_GAP = 0.005, 0.02, 1e-3


def diagnose_gan(validation: dict[str, float]) -> list[str]:
    warnings = []
    if (gain := validation["code_gain"]) < _LEAST_CODE_GAIN:
        warnings.append(
            f"the decoder ignores the style code: the right one gains {gain:.4f} nats a token over a wrong one. "
            "Train for longer, lower generator.distill_weight, or raise generator.swap_contexts."
        )
    if "loss/discriminator" not in validation:
        return warnings
    if (loss := validation["loss/discriminator"]) < _LEAST_DISCRIMINATOR_LOSS:
        warnings.append(
            f"the discriminator has collapsed: it always wins (loss {loss:.4f}), so the features have left the "
            "teacher's. Raise generator.gan_weight, or lower discriminator.optimizer.lr."
        )
    if validation["discriminator_gap"] < _LEAST_DISCRIMINATOR_GAP:
        warnings.append(
            "the discriminator has collapsed: it gives every text the same score. Lower discriminator.optimizer.lr."
        )
    return warnings
