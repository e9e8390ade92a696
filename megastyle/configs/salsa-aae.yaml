# SALSA-AAE at the paper's size, with a code short enough to learn on two cores.
# The paper's full codes are sentences.code_steps=51 sentences.code_width=304 sentences.code_noise=0.
sentences:
  method: aae
  code_steps: 4
  code_width: 16
  code_noise: 0.05
  optimizer: {lr: 1.5e-3, warmup_steps: 60, betas: [0.9, 0.98]}
model: {dropout: 0.0}
data: {max_tokens: 50}
discriminator:
  layers: 2
  width: 128
  optimizer: {lr: 1.0e-3, betas: [0.5, 0.99]}
train:
  steps: 3000
  batch_size: 64
  log_every: 50
  validate_every: 500
  checkpoint_every: 500
