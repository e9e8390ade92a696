# Model D and the baselines at CPU size.
extends: miniature-21style
settings: {comparator.steps: 2000}
runs:
  model-d: {}
evaluation: {requests: 180}
