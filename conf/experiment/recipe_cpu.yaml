# @package _global_
# An agent improves a recipe for a tiny language model, on one or two CPU cores.
defaults:
  - override /problem: llm_sokoban
  - override /protocol: recipe
experiment_name: recipe_cpu
problem:
  prompt: compact
protocol:
  replay_seconds: 180.0
  trainer:
    micro_batch: 20
    sft: {optimiser: adamw, learning_rate: 0.002, warmup: 10, validations: 3}
    generation: {max_new_tokens: 64}
limits:
  max_seconds_per_task: 600
controller:
  n_episodes: 512
  n_valid_episodes: 128
  batch_size: 256
  workers: 1
