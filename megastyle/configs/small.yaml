# Half an hour on two cores. distilgpt2 stays frozen; the style head and the adaptive norms learn.
model:
  gpt2: distilbert/distilgpt2
  code_width: 256
  adapt_final_norm: true
  train_decoder: false
  train_encoder: false
  dropout: 0.0
data: {max_tokens: 64, context_tokens: 12}
teacher:
  steps: 0
comparator:
  layers: 1
  width: 128
  heads: 4
  steps: 120
  label_weight: 1.0
  optimizer: {lr: 2.0e-3, warmup_steps: 5}
generator:
  distill_weight: 0.0
  label_weight: 0.5
  optimizer: {lr: 2.0e-3, warmup_steps: 5, betas: [0.9, 0.98]}
discriminator:
  layers: 1
  width: 128
  heads: 4
train:
  steps: 300
  batch_size: 16
  validate_every: 100
  checkpoint_every: 50
