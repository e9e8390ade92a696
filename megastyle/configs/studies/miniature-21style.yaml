# Figure 3 and Tables 2 and 4 at CPU size.
recipe: miniature
runs:
  model-a: {model.injection: A}
  model-b: {model.injection: B, generator.gan_weight: 0.1}
  model-c: {model.injection: C}
  model-c+: {model.injection: C+}
  model-d: {}
  model-d-rollout: {generator.rollout_tokens: 16}
  no-distill: {generator.distill_weight: 0}
  no-style: {generator.style_weight: 0}
  no-gan: {generator.gan_weight: 0}
baselines: [general, prompt, per-style, label]
curves: [model-d]
evaluation: {requests: 336, temperature: 1, strengths: [1, 3]}
