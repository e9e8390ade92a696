# One node of eight 80 GB GPUs: tensor 2 x data 4. Decoder and encoder both start from GPT-2 large, and both learn.
model:
  gpt2: openai-community/gpt2-large
  code_width: 512
  adapt_final_norm: true
  lexicon: true
data: {max_tokens: 512, context_tokens: 64}
teacher:
  steps: 2000
  optimizer: {lr: 5.0e-5, warmup_steps: 100}
comparator:
  layers: 4
  width: 512
  heads: 8
  steps: 5000
  label_weight: 1.0
  optimizer: {lr: 3.0e-4, warmup_steps: 100}
generator:
  distill_weight: 0.1
  label_weight: 0.5
  code_dropout: 0.1
  swap_contexts: 0.5
  optimizer: {lr: 1.0e-4, warmup_steps: 200}
discriminator:
  layers: 4
  width: 512
  heads: 8
  optimizer: {lr: 1.0e-4, warmup_steps: 200}
train:
  steps: 20000
  batch_size: 256
  micro_batch_size: 16
  validate_every: 500
  checkpoint_every: 500
parallel: {tensor: 2, zero: 2}
