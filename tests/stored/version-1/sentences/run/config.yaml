model:
  gpt2:
    layers: 16
    width: 768
    heads: 16
    positions: 512
  injection: D
  code_from: reference
  code_width: 768
  adapt_final_norm: false
  lexicon: false
  train_decoder: true
  train_encoder: true
  dropout: 0.0
data:
  max_tokens: 50
  context_tokens: 64
  styles: []
teacher:
  steps: 320000
  run: null
  optimizer:
    lr: 0.00015
    betas:
    - 0.9
    - 0.999
    weight_decay: 0.01
    warmup_steps: 0
    schedule: cosine
    clip: 1.0
comparator:
  layers: 2
  width: 256
  heads: 8
  steps: 50000
  patience: 5
  batch_share: 1.0
  label_weight: 0.0
  run: null
  optimizer:
    lr: 0.00015
    betas:
    - 0.9
    - 0.999
    weight_decay: 0.01
    warmup_steps: 0
    schedule: cosine
    clip: 1.0
generator:
  lm_weight: 1.0
  distill_weight: 1.0
  style_weight: 0.01
  gan_weight: 0.01
  rollout_tokens: 0
  label_weight: 0.0
  swap_contexts: 0.0
  code_dropout: 0.0
  optimizer:
    lr: 0.001
    betas:
    - 0.5
    - 0.99
    weight_decay: 0.01
    warmup_steps: 0
    schedule: cosine
    clip: 1.0
discriminator:
  layers: 1
  width: 8
  heads: 2
  optimizer:
    lr: 0.001
    betas:
    - 0.5
    - 0.99
    weight_decay: 0.01
    warmup_steps: 0
    schedule: cosine
    clip: 1.0
sentences:
  layers: 1
  width: 8
  heads: 2
  method: arae
  network: transformer
  code_steps: 4
  code_width: 4
  code_noise: 0.05
  noise_width: 4
  word_dropout: 0.2
  head_dropout: 0.1
  word_shift: 3
  adversarial_weight: 1.0
  adversarial_warmup: 0
  discriminator_steps: 2
  gradient_penalty: 1.0
  optimizer:
    lr: 0.002
    betas:
    - 0.9
    - 0.98
    weight_decay: 0.01
    warmup_steps: 0
    schedule: cosine
    clip: 1.0
train:
  steps: 2
  seed: 0
  batch_size: 12
  micro_batch_size: null
  precision: fp32
  log_every: 1
  validate_every: 250
  validation_batches: 1
  checkpoint_every: 250
  keep_checkpoints: 2
  max_minutes: null
  max_skipped_steps: 5
parallel:
  tensor: 1
  zero: 1
  activation_checkpointing: false
  offload_optimizer: false
