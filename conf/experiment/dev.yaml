# @package _global_
# A few episodes and short limits, for trying a set-up out.
experiment_name: dev
controller:
  n_episodes: 20
  n_valid_episodes: 10
  n_videos: 1
limits:
  max_turns_per_task: 5
  max_seconds_per_task: 600
