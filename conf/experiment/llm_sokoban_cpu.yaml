# @package _global_
# A tiny language model, built from scratch and trained on demonstrations, for one or two CPU cores.
defaults:
  - override /agent: sft
  - override /problem: llm_sokoban
experiment_name: llm_sokoban_cpu
problem:
  prompt: compact
agent:
  device: cpu
  micro_batch: 20
  validation_boards: 384
  sft: {optimiser: muon, learning_rate: 0.004, warmup: 10, decay: 0.9, weight_decay: 0.05, validations: 3}
  generation: {max_new_tokens: 64}
limits:
  max_seconds_per_task: 780
controller:
  n_episodes: 512
  batch_size: 256
  workers: 1
