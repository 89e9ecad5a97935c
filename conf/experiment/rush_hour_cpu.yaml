# @package _global_
# A convolutional looped actor imitates a solver on Rush Hour puzzles of up to 15 moves, in about 40 minutes on a CPU.
# It uses the database if that is fetched, and generated puzzles otherwise.
defaults:
  - boxoban_cpu_hour
  - override /problem: rush_hour
  - _self_
experiment_name: rush_hour_cpu
agent:
  imitation:
    batch_size: 24
    starts: 512
limits:
  max_seconds_per_task: 2400
