# The ARAE that SALSA-TEXT is compared with: LSTMs, perceptrons as adversaries, and a code of as many numbers.
extends: salsa-arae
sentences:
  network: lstm
  layers: 1
  width: 512
  heads: 1  # It has none, and any width must do.
  code_steps: 1
  code_width: 64
  optimizer: {lr: 3.0e-3}
train: {steps: 1950}
