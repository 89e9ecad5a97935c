# @package _global_
# GCIQL with a small looped actor, on play that is collected first. See docs/trainers/gciql.md.
defaults:
  - override /agent: looped_actor
  - override /problem: ogbench

experiment_name: looped_actor_cpu_ogbench
problem:
  tasks: [puzzle_3x3]
  play_source: collected
  play_episodes: 100
agent:
  device: cpu
  network: {width: 16, heads: 1, blocks: 1, hidden: 32}
  halting: {cap: 4}
  gciql:
    updates: 10000
    batch_size: 128
    learning_rate: 0.001
    target_rate: 0.02
    hidden: [128, 128]
    standardise: true
controller:
  n_episodes: 50
  n_valid_episodes: 5
  n_videos: 1
