# The paper's sizes and settings (section 5, appendices A and B). Lines marked "ours" fill its gaps.
model:
  gpt2: {layers: 16, width: 768, heads: 16, positions: 512}
  injection: D
  code_width: 768     # ours
  dropout: 0.1        # ours
data:
  max_tokens: 512
  context_tokens: 64  # ours
teacher:
  steps: 320000
  optimizer: {lr: 1.5e-4, betas: [0.9, 0.999], weight_decay: 0.01, schedule: cosine}
comparator:
  layers: 4           # ours, like its width and heads
  width: 512
  heads: 8
  steps: 28000
  batch_share: 0.5    # 256 paragraphs
  optimizer: {lr: 1.5e-4, betas: [0.9, 0.999], weight_decay: 0.01, schedule: cosine}
generator:
  distill_weight: 1.0
  style_weight: 0.01
  gan_weight: 0.01
  optimizer: {lr: 2.5e-4}
discriminator:
  layers: 4           # ours, like its width and heads
  width: 512
  heads: 8
  optimizer: {lr: 2.5e-4}
train:
  steps: 100000       # ours
  batch_size: 512
  micro_batch_size: 32
