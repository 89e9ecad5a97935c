# @package _global_
# TempoRL with the settings of the GPS release.
defaults:
  - mazes_published
  - override /agent: temporl
  - _self_
agent:
  steps: 100_000
  learning_rate: 0.0001
  loss: huber
  clip_gradient: 40.0
  evaluate: online
  network: {dense: [512, 128, 32]}
  exploration: {last: 0.01}
  validation: {greedy: false}
  action_encoding: index
