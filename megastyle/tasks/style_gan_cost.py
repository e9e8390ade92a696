"""The passes of one step of the style GAN, added up."""

from megastyle.models.critics import Comparator, Discriminator
from megastyle.models.generator import Generator
from megastyle.tasks.costs import Gradients, critic_cost, linear_cost, output_cost, stack_cost
from megastyle.tasks.streams import Streams
from megastyle.training.task import Cost


def style_gan_cost(
    streams: Streams,
    generator: Generator,
    comparator: Comparator | None,
    discriminator: Discriminator | None,
    runs_teacher: bool,
) -> Cost:
    batch = streams.batch
    shape, model, recompute = generator.decoder.shape, generator.settings, generator.decoder.execution.recompute
    everything, judged, rollout = batch.packing.lengths, streams.judged_lengths, streams.settings.rollout_tokens
    crossed = [context + rollout for context in streams.context_lengths] * bool(comparator or discriminator)
    decoder = Gradients.WEIGHTS if model.train_decoder else Gradients.INPUTS
    parts = [
        stack_cost(shape, everything * runs_teacher, Gradients.NONE, recompute),
        stack_cost(shape, everything * generator.own_encoder, Gradients.WEIGHTS, recompute),
        linear_cost(2 * shape.width, shape.width, sum(everything) * (not generator.by_label), Gradients.WEIGHTS),
        linear_cost(model.code_width, generator.injection.outputs, 2 * batch.rows, Gradients.WEIGHTS),
        stack_cost(shape, crossed * bool(rollout), Gradients.NONE, recompute),
        linear_cost(shape.width, shape.vocabulary, len(crossed) * rollout, Gradients.NONE),
        stack_cost(shape, [*batch.own.lengths, *crossed], decoder, recompute),
        output_cost(shape, streams.predicted_tokens, decoder),
        output_cost(shape, streams.predicted_tokens * bool(streams.settings.distill_weight), Gradients.NONE),
    ]
    if comparator:
        parts.append(critic_cost(comparator.summarize, everything, Gradients.NONE))
        parts.append(critic_cost(comparator.summarize, judged, Gradients.INPUTS))
    if discriminator:
        paired = streams.within_references(judged)
        parts.append(critic_cost(discriminator.summarize, paired, Gradients.INPUTS))
        parts.append(critic_cost(discriminator.summarize, 2 * paired, Gradients.WEIGHTS))
    return sum(parts, Cost(0, 0))
