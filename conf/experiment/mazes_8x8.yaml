# @package _global_
# The same terms for every learner: add agent=dqn, dar, temporl or gps_e2e.
defaults:
  - override /agent: gps
  - override /problem: maze
experiment_name: mazes_8x8
problem:
  tasks: [8x8_empty]
agent:
  device: cpu
  steps: 100_000
controller:
  n_episodes: 500
  n_valid_episodes: 20
  batch_size: 256
