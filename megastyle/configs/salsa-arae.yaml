# SALSA-ARAE. A step costs more than the AAE's, so fewer fit in the same time.
extends: salsa-aae
sentences:
  method: arae
  word_shift: 3
  adversarial_weight: 1.0
  discriminator_steps: 2
discriminator:
  optimizer: {lr: 1.0e-3}
generator:
  optimizer: {lr: 1.0e-3, betas: [0.5, 0.99]}
train: {steps: 1800}
