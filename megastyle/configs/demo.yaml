# A few minutes on two cores, for a corpus of a few styles and some pages of each.
extends: small
data: {max_tokens: 48, context_tokens: 12}
teacher: {steps: 0}
comparator: {steps: 15}
generator: {distill_weight: 0.1}
train:
  steps: 70
  batch_size: 12
  validate_every: 35
  validation_batches: 1
