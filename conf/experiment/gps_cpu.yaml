# @package _global_
# GPS on the empty 8 by 8 maze, in about a minute of one core.
defaults:
  - mazes_8x8
  - _self_
experiment_name: gps_cpu
