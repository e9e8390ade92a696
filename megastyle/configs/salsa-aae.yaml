# SALSA-AAE at the paper's size, with a code short enough to learn on a laptop. docs/sentences.md has the paper's settings.
sentences:
  method: aae
  code_steps: 4
  code_width: 16
  code_noise: 0.05
  word_dropout: 0.2
  adversarial_weight: 2.0
  adversarial_warmup: 900
  optimizer: {lr: 2.0e-3, warmup_steps: 100, betas: [0.9, 0.98]}
model: {dropout: 0.0}
data: {max_tokens: 50}
discriminator:
  layers: 2
  width: 128
  optimizer: {lr: 5.0e-4, betas: [0.5, 0.99]}
train:
  steps: 2000
  batch_size: 64
  log_every: 50
  validate_every: 250
  validation_batches: 4
  checkpoint_every: 250
