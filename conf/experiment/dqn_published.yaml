# @package _global_
# DQN with the settings of the GPS release.
defaults:
  - mazes_published
  - override /agent: dqn
  - _self_
agent:
  steps: 80_000
  learning_rate: 0.001
  replay_size: 10_000
  double: false
  validation: {greedy: false}
