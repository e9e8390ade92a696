# SALSA-ARAE. The game's settings follow the ARAE's reference code, but for its higher learning rates.
extends: salsa-aae
sentences:
  method: arae
  word_shift: 3
  adversarial_weight: 3.0  # That code's 0.1 is against the mean loss of a token, and a sentence has about 30.
  discriminator_steps: 5
generator:
  optimizer: {lr: 1.0e-3, betas: [0.5, 0.99]}
