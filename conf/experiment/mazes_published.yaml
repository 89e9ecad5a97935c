# @package _global_
# What gps_published, dqn_published, dar_published and temporl_published have in common. They are sized for a GPU.
defaults:
  - override /agent: dqn
  - override /problem: maze
experiment_name: ${agent.name}_published
problem:
  tasks: [8x8_empty]
agent:
  steps: 1_000_000
  steps_per_call: 100
  envs: 1
  train_starts: 100
  valid_starts: 100
  update_every: 2
  batch_size: 256
  anneal: false
  evaluate: target
  network: {inputs: codes, channels: [16, 32, 64], dense: [512, 32], position_codes: 0, position_base: 10000.0}
  exploration: {last: 0.1, share: 0.1}
  target: {rate: 0.01, every: 100}
  validation: {every: 5000}
controller:
  n_episodes: 1000
