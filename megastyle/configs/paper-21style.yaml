# As paper-3style, but for the comparator's batch and steps (appendix B).
extends: paper-3style
comparator:
  steps: 50000
  batch_share: 1.0
