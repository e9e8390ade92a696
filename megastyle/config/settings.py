"""Every setting of a training run. The defaults are the paper's wherever it gives one."""

from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    model_validator,
)

Precision = Literal["auto", "fp32", "bf16"]
Injection = Literal["A", "B", "C", "C+", "D"]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Size(Section):
    layers: PositiveInt = 2
    """Transformer blocks."""
    width: PositiveInt = 256
    """Channels of the residual stream."""
    heads: PositiveInt = 8
    """Attention heads; `parallel.tensor` must divide them."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self


class NewGpt2(Size):
    layers: PositiveInt = 16
    """Transformer blocks."""
    width: PositiveInt = 768
    """Channels of the residual stream."""
    heads: PositiveInt = 16
    """Attention heads; `parallel.tensor` must divide them."""
    positions: PositiveInt = 512
    """The longest text that the model can hold, in tokens."""


class Optimizer(Section):
    lr: PositiveFloat = 1.5e-4
    """AdamW's highest learning rate."""
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    """AdamW's decay rates."""
    weight_decay: NonNegativeFloat = 0.01
    """Applies to matrices only."""
    warmup_steps: NonNegativeInt = 0
    """Steps over which the learning rate rises from zero."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """How the learning rate goes on. A cosine ends with the stage."""
    clip: NonNegativeFloat = 1.0
    """The largest gradient norm; 0 turns clipping off."""


class GanOptimizer(Optimizer):
    lr: PositiveFloat = 2.5e-4
    """AdamW's highest learning rate."""


class Model(Section):
    gpt2: Annotated[
        Annotated[str, Tag("<name>")] | Annotated[NewGpt2, Tag("<size>")],
        Discriminator(lambda value: "<name>" if isinstance(value, str) else "<size>"),
    ] = NewGpt2()
    """What the teacher starts from: a Hugging Face GPT-2 (hub name or folder), a run's teacher, or a new size."""
    injection: Injection = "D"
    """The style code is A: added to the input; B: a first token; C: each query; C+: added to it; D: in the norms."""
    code_from: Literal["reference", "label"] = "reference"
    """`label` learns a code for each style, and has no encoder. With injection B it is the paper's SC baseline."""
    code_width: PositiveInt = 768
    """Numbers in a style code."""
    adapt_final_norm: bool = False
    """In Model D, lets the code move the last LayerNorm as well as the two in each block."""
    lexicon: bool = False
    """Counts each style's words. A code then also favours those of the styles that its reference resembles."""
    train_decoder: bool = True
    """If false, the decoder is the frozen teacher."""
    train_encoder: bool = True
    """If false, the style encoder's trunk is the frozen teacher, whose features it gets for free."""
    dropout: Fraction = 0.1
    """On embeddings and residual branches, in every network that is being trained."""


class Data(Section):
    max_tokens: Annotated[int, Field(ge=2)] = 512
    """A longer paragraph gives a window of this length, from a random sentence on."""
    context_tokens: PositiveInt = 64
    """A context is the leading sentences that fit in this length."""
    styles: tuple[str, ...] = ()
    """The styles to train on. None listed means all."""


class Teacher(Section):
    steps: NonNegativeInt = 320_000
    """0 takes a pretrained model as it is."""
    run: str | None = None
    """A run whose finished teacher is copied instead. `model.gpt2` then has no effect."""
    optimizer: Optimizer = Optimizer()


class Comparator(Size):
    steps: PositiveInt = 50_000
    """The most that it trains for."""
    patience: PositiveInt = 5
    """It stops after this many validations in a row without a better accuracy."""
    batch_share: PositiveFloat = 1.0
    """Its batch, as a multiple of `train.batch_size`."""
    label_weight: NonNegativeFloat = 0.0
    """Weight of an added loss for naming each paragraph's style."""
    run: str | None = None
    """A run whose finished comparator is copied instead. It must have the same teacher."""
    optimizer: Optimizer = Optimizer()


class LatentDiscriminator(Size):
    optimizer: GanOptimizer = GanOptimizer()


class Generator(Section):
    lm_weight: NonNegativeFloat = 1.0
    """Weight of the language-modelling loss in equation 3."""
    distill_weight: NonNegativeFloat = 1.0
    """Weight of the distillation loss."""
    style_weight: NonNegativeFloat = 0.01
    """Weight of the style loss. At 0 no comparator is trained."""
    gan_weight: NonNegativeFloat = 0.01
    """Weight of the GAN loss. At 0 there is no discriminator."""
    rollout_tokens: NonNegativeInt = 0
    """The style and GAN losses judge a sampled continuation of this length. At 0 they judge the context."""
    label_weight: NonNegativeFloat = 0.0
    """Weight of an added loss for naming the style from the code."""
    swap_contexts: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Share of paragraphs reconstructed after a context of another style, as they are when generating."""
    code_dropout: Fraction = 0.0
    """Share of paragraphs reconstructed with no code, which keeps a trained decoder fit for guidance."""
    optimizer: GanOptimizer = GanOptimizer()

    @model_validator(mode="after")
    def _has_a_loss(self) -> Self:
        if not (self.lm_weight or self.distill_weight or self.style_weight or self.gan_weight):
            raise ValueError("one of lm_weight, distill_weight, style_weight and gan_weight must be above 0")
        return self


class Sentences(Size):
    method: Literal["aae", "arae", "lm"] | None = None
    """Trains a model of sentences, in one stage. `lm` is a plain language model. Null trains for style instead."""
    network: Literal["transformer", "lstm"] = "transformer"
    """SALSA-TEXT's self-attention throughout, or its baselines' LSTMs and perceptrons."""
    layers: PositiveInt = 3
    """Of the encoder, and of the decoder. The `discriminator` section sizes the discriminator and the generator."""
    width: PositiveInt = 304
    """Of the embeddings and the layers."""
    code_steps: PositiveInt = 51
    """Vectors in a code. With one for each token and the end, codes are full. An LSTM has one."""
    code_width: PositiveInt = 304
    """Numbers in each of them."""
    code_noise: NonNegativeFloat = 0.0
    """Deviation of the noise on each number of a code, whose length is 1, before the decoder reads it."""
    noise_width: PositiveInt = 100
    """Numbers that the ARAE's generator starts from."""
    word_dropout: Fraction = 0.1
    """Share of the encoder's and the decoder's input tokens that are blanked."""
    head_dropout: Fraction = 0.1
    """Share of a transformer's attention heads that a sentence goes without."""
    word_shift: NonNegativeInt = 0
    """The most places by which the encoder's input tokens are shuffled."""
    adversarial_weight: NonNegativeFloat = 20.0
    """Of the encoder's adversarial loss, against the summed reconstruction loss of a sentence."""
    adversarial_warmup: NonNegativeInt = 0
    """Steps over which that weight rises from zero, as a cube. Too early, it only makes the codes alike."""
    discriminator_steps: PositiveInt = 1
    """Updates of the discriminator in each step."""
    gradient_penalty: NonNegativeFloat = 1.0
    """Its weight in the loss of the ARAE's discriminator."""
    optimizer: Optimizer = Optimizer()

    @model_validator(mode="after")
    def _an_lstm_has_one_step(self) -> Self:
        if self.network == "lstm" and self.method != "lm" and self.code_steps != 1:
            raise ValueError("an LSTM needs code_steps=1")
        return self


class Train(Section):
    steps: NonNegativeInt = 100_000
    """Steps of the last stage, the GAN. Raise it to go on with a finished run. At 0 the run is its teacher."""
    seed: NonNegativeInt = 0
    """Fixes the first weights, the batches and dropout."""
    batch_size: PositiveInt = 512
    """Paragraphs in a step, over all ranks. Multiples of 4 waste no work."""
    micro_batch_size: PositiveInt | None = None
    """The most paragraphs that a rank takes at once; gradients accumulate over the rest."""
    precision: Precision = "auto"
    """`auto` is bf16 where the hardware has instructions for it."""
    log_every: PositiveInt = 10
    """Steps between lines of `metrics.jsonl`."""
    validate_every: PositiveInt = 1000
    """Steps between validations, which also write sample texts."""
    validation_batches: PositiveInt = 4
    """Batches in a validation, the same ones each time."""
    checkpoint_every: PositiveInt = 1000
    """Steps between checkpoints."""
    keep_checkpoints: PositiveInt = 2
    """How many of a stage's newest checkpoints stay."""
    max_minutes: PositiveFloat | None = None
    """Saves and stops after this long."""
    max_skipped_steps: PositiveInt = 5
    """The run stops after this many non-finite steps in a row."""


class Parallel(Section):
    tensor: PositiveInt = 1
    """Ranks that share each layer. The remaining factor of the ranks is data parallelism."""
    zero: Literal[1, 2, 3] = 1
    """ZeRO stage: shards optimizer state (1), also gradients (2), also weights (3)."""
    activation_checkpointing: bool = False
    """Recomputes each block in the backward pass instead of keeping its activations."""
    offload_optimizer: bool = False
    """Keeps optimizer state in host memory, and updates there."""


class Settings(Section):
    model: Model = Model()
    data: Data = Data()
    teacher: Teacher = Teacher()
    comparator: Comparator = Comparator()
    generator: Generator = Generator()
    discriminator: LatentDiscriminator = LatentDiscriminator()
    sentences: Sentences = Sentences()
    train: Train = Train()
    parallel: Parallel = Parallel()
