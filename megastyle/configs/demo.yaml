# A few minutes on two cores, for a corpus of a few styles and some pages of each.
extends: small
teacher: {steps: 0}
comparator: {steps: 12}
train:
  steps: 60
  batch_size: 12
  validate_every: 30
  validation_batches: 1
