# @package _global_
# The same terms for every learner: add agent=dqn, dar, temporl or gps_e2e.
defaults:
  - mazes_8x8
  - _self_
experiment_name: mazes_rooms
problem:
  tasks: [16x16_rooms_v1]
agent:
  steps: 400_000
  train_starts: 8000
