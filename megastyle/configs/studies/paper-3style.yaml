# Figure 3a and Table 2, after appendix A's grid. Lines marked "ours" fill the paper's gaps.
recipe: paper-3style
grid:
  - - {generator: {distill_weight: 1.0, style_weight: 0.1, gan_weight: 0.1}}
    - {generator: {distill_weight: 0.1, style_weight: 0.1, gan_weight: 0.1}}
    - {generator: {distill_weight: 1.0, style_weight: 0.01, gan_weight: 0.01}}
  - - {generator.optimizer.betas: [0.9, 0.999], discriminator.optimizer.betas: [0.9, 0.999]}
    - {generator.optimizer.betas: [0.0, 0.9], discriminator.optimizer.betas: [0.0, 0.9]}
  - - {generator.optimizer.weight_decay: 0.01, discriminator.optimizer.weight_decay: 0.01}
    - {generator.optimizer.weight_decay: 0.0, discriminator.optimizer.weight_decay: 0.0}
  - - {generator.optimizer.lr: 2.5e-4, discriminator.optimizer.lr: 2.5e-4}
    - {generator.optimizer.lr: 2.5e-5, discriminator.optimizer.lr: 2.5e-5}
pilot_steps: 100  # ours
runs:
  model-a: {model.injection: A}
  model-b: {model.injection: B, generator.gan_weight: 0.1}
  model-c: {model.injection: C}
  model-d: {}
baselines: [general, prompt, per-style, label]
curves: [model-d]
evaluation:
  requests: 6000
  context_words: 40     # ours, like the other lengths and the judges' training
  reference_words: 300
  new_tokens: 256
  temperature: 1
  judge: {layers: 12, steps: 10000, batch_size: 256, lr: 1.0e-4}
