# @package _global_
# How not to do it: Sokoban split by seed, as published benchmarks are. Most test boards are then training boards.
# Its scores are stamped as not held out. `playfield audit experiment=seed_splits` counts the damage.
defaults:
  - override /problem: llm_sokoban
experiment_name: seed_splits
problem:
  seeds_per_split: [10000, 256, 512]
controller:
  n_episodes: 512
  n_valid_episodes: 256
