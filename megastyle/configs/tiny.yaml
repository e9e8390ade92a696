# Random weights, seconds, no dropout: for tests, and for trying a launcher. It writes nonsense.
model:
  gpt2: {layers: 2, width: 32, heads: 4, positions: 512}
  code_width: 16
  dropout: 0.0
data: {max_tokens: 32, context_tokens: 12}
teacher:
  steps: 10
  optimizer: {lr: 1.0e-3, schedule: constant}
comparator:
  layers: 1
  width: 16
  heads: 4
  steps: 10
  optimizer: {lr: 1.0e-3, schedule: constant}
generator:
  optimizer: {lr: 1.0e-3, schedule: constant}
discriminator:
  layers: 1
  width: 16
  heads: 4
  optimizer: {lr: 1.0e-3, schedule: constant}
train:
  steps: 10
  batch_size: 8
  log_every: 1
  validate_every: 50
  validation_batches: 1
  checkpoint_every: 50
