# Figure 3b and Tables 2 and 4. The paper trains a GPT-2 for each style only on 3 styles.
extends: paper-3style
recipe: paper-21style
runs:
  model-a: {model.injection: A}
  model-b: {model.injection: B, generator.gan_weight: 0.1}
  model-c: {model.injection: C}
  model-d: {}
  no-distill: {generator.distill_weight: 0}
  no-style: {generator.style_weight: 0}
  no-gan: {generator.gan_weight: 0}
baselines: [general, prompt, label]
evaluation: {requests: 21000}
