# Model D and the baselines at CPU size.
extends: miniature-21style
runs:
  model-d: {}
evaluation: {requests: 210}
