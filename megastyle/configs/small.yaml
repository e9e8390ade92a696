# Half an hour on two cores without bf16. After a brief teacher stage GPT-2 is frozen, and serves as both decoder and
# encoder; the style head and the adaptive norms learn.
model:
  gpt2: distilbert/distilgpt2
  code_width: 256
  adapt_final_norm: true
  lexicon: true
  train_decoder: false
  train_encoder: false
  dropout: 0.0
data: {max_tokens: 64, context_tokens: 20}
teacher:
  steps: 20
  optimizer: {lr: 1.0e-4, warmup_steps: 3}
comparator:
  layers: 1
  width: 128
  heads: 4
  steps: 120
  label_weight: 1.0
  optimizer: {lr: 2.0e-3, warmup_steps: 5}
generator:
  distill_weight: 0.05  # At the paper's 1, half of each target is the style-blind teacher's.
  label_weight: 0.5
  swap_contexts: 1.0
  optimizer: {lr: 2.0e-3, warmup_steps: 5, betas: [0.9, 0.98]}
discriminator:
  layers: 1
  width: 128
  heads: 4
train:
  steps: 360
  batch_size: 16
  validate_every: 120
  checkpoint_every: 40
