# @package _global_
# A convolutional looped actor imitates a solver on Boxoban, in ten minutes on two CPU cores, scoring included.
# It uses the official levels if they are fetched or given as problem.data, and generated ones otherwise.
defaults:
  - override /agent: looped_actor
  - override /problem: boxoban
experiment_name: boxoban_cpu
agent:
  algorithm: imitation
  device: cpu
  network: {core: conv, width: 64}
  halting: {cap: 32}
  imitation:
    updates: 100_000
controller:
  n_episodes: 1000
  n_valid_episodes: 20
  seconds_per_episode: 60.0
limits:
  max_seconds_per_task: 530
