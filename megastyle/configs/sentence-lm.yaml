# SALSA-TEXT's decoder with no code: a plain language model, which `evaluate` samples at several temperatures.
extends: salsa-aae
sentences: {method: lm, word_dropout: 0.0}
