model:
  gpt2:
    layers: 1
    width: 8
    heads: 2
    positions: 48
  injection: D
  code_width: 4
  adapt_final_norm: false
  train_decoder: true
  train_encoder: true
  dropout: 0.0
data:
  max_tokens: 32
  context_tokens: 12
teacher:
  steps: 3
  run: null
  optimizer:
    lr: 0.001
    betas:
    - 0.9
    - 0.999
    weight_decay: 0.01
    warmup_steps: 0
    schedule: constant
    clip: 1.0
comparator:
  layers: 1
  width: 4
  heads: 1
  steps: 2
  patience: 5
  batch_share: 1.0
  label_weight: 0.0
  run: null
  optimizer:
    lr: 0.001
    betas:
    - 0.9
    - 0.999
    weight_decay: 0.01
    warmup_steps: 0
    schedule: constant
    clip: 1.0
generator:
  distill_weight: 1.0
  style_weight: 0.01
  gan_weight: 0.01
  label_weight: 0.0
  swap_contexts: 0.0
  code_dropout: 0.0
  optimizer:
    lr: 0.05
    betas:
    - 0.9
    - 0.999
    weight_decay: 0.01
    warmup_steps: 0
    schedule: constant
    clip: 1.0
discriminator:
  layers: 1
  width: 4
  heads: 1
  optimizer:
    lr: 0.001
    betas:
    - 0.9
    - 0.999
    weight_decay: 0.01
    warmup_steps: 0
    schedule: constant
    clip: 1.0
train:
  steps: 2
  seed: 0
  batch_size: 8
  micro_batch_size: null
  precision: fp32
  log_every: 1
  validate_every: 50
  validation_batches: 1
  checkpoint_every: 50
  keep_checkpoints: 2
  max_minutes: null
  max_skipped_steps: 5
parallel:
  tensor: 1
  zero: 1
  activation_checkpointing: false
  offload_optimizer: false
