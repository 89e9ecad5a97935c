# @package _global_
# The terms of GPS's authors, for any learner: 100 training pairs, and each map's own levels. For all five learners:
#   playfield run -m experiment=mazes_release agent=dqn,dar,temporl,gps,gps_e2e
defaults:
  - override /agent: gps
  - override /problem: maze
experiment_name: mazes_release
problem:
  tasks: [16x16_rooms_v1]
  published_levels: true
agent:
  device: cpu
  steps: 200_000
  train_starts: 100
  valid_starts: 100
  replay_size: 100_000
  learning_rate: 0.003
  l2: 0.00002
  network: {offset_radius: 3}
  exploration: {last: 0.03, share: 0.05, bonus: 0.06}
controller:
  n_episodes: 200
  n_valid_episodes: 5
  batch_size: 256
