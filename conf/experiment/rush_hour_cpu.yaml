# @package _global_
# A convolutional looped actor imitates a solver on Rush Hour puzzles of up to 15 moves, in ten minutes on a CPU.
# It uses the database if that is fetched, and generated puzzles otherwise.
defaults:
  - boxoban_cpu
  - override /problem: rush_hour
  - _self_
experiment_name: rush_hour_cpu
agent:
  imitation:
    batch_size: 32
