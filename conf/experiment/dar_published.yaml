# @package _global_
# DAR with the settings of the GPS release, its handicaps included.
defaults:
  - mazes_published
  - override /agent: dar
  - _self_
agent:
  learning_rate: 0.001
  replay_size: 10_000
  loss: huber
  double: false
  target: {rate: 0.005}
  extra_move: true
  learn_from: moves
