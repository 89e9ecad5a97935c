# @package _global_
# GRPO on a tiny model that SFT has left weak. It answers without thinking, which makes rollouts cheap.
defaults:
  - override /agent: grpo
  - override /problem: llm_sokoban
experiment_name: llm_sokoban_grpo_cpu
problem:
  prompt: compact
  think: false
agent:
  device: cpu
  micro_batch: 64
  validation_boards: 384
  sft: {updates: 70, optimiser: muon, learning_rate: 0.004, warmup: 10, weight_decay: 0.05, validations: 1}
  grpo:
    updates: 60
    optimiser: muon
    learning_rate: 0.0006
    decay: 0.5
    weight_decay: 0.0
    validations: 2
    groups: 16
    group_size: 8
    keep: 1.0
    reward: solved
    entropy: 0.0
  generation: {max_new_tokens: 8}
controller:
  n_episodes: 512
  batch_size: 256
  workers: 1
