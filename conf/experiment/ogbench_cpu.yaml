# @package _global_
# A policy in two levels learns OGBench's puzzle from play that is collected first, in 15 minutes on two CPU cores.
# For the cube, add problem.tasks=[cube_single].
defaults:
  - override /agent: looped_actor
  - override /problem: ogbench
experiment_name: ogbench_cpu
problem:
  tasks: [puzzle_3x3]
  play_source: collected
  play_episodes: 60
agent:
  algorithm: hierarchical
  device: cpu
  # With agent.algorithm=gciql, the flat learner gets the same layers, batches and number of updates.
  gciql:
    actor: mlp
    hidden: [256, 256]
    updates: 10_000
    batch_size: 256
    learning_rate: 0.001
    target_rate: 0.02
    standardise: true
controller:
  n_episodes: 250
  n_valid_episodes: 5
  n_videos: 1
