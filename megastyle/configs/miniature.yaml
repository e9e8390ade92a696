# The paper's method at CPU size: a small GPT-2 from scratch, with every weight trained. It writes a style's words, but
# little sense. Prepare its corpus with --tokenizer sentencepiece --vocabulary 4096.
model:
  gpt2: {layers: 3, width: 128, heads: 4, positions: 160}
  code_width: 128
  dropout: 0.0
data: {max_tokens: 160, context_tokens: 32}
teacher:
  steps: 2000
  optimizer: {lr: 3.0e-3, warmup_steps: 50, betas: [0.9, 0.98]}
comparator:
  layers: 1
  width: 128
  heads: 4
  steps: 1000
  label_weight: 1.0
  optimizer: {lr: 2.0e-3, warmup_steps: 20}
generator:
  optimizer: {lr: 1.5e-3, warmup_steps: 10, betas: [0.9, 0.98]}
discriminator:
  layers: 1
  width: 64
  heads: 4
train:
  steps: 210
  batch_size: 16
  log_every: 25
  validate_every: 250
  validation_batches: 32
