# @package _global_
# 16 runs on valid, as many as each other learner's sweep has. `playfield report` ranks them.
defaults:
  - mazes_rooms
  - override /agent: gps
  - _self_
experiment_name: gps_sweep
controller:
  split: valid
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      agent.learning_rate: 0.001,0.003
      agent.replay_size: 10000,50000
      agent.target.rate: 0.05,0.2
      agent.exploration.share: 0.1,0.3
