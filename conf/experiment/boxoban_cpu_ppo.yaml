# @package _global_
# The convolutional looped actor learns Boxoban by PPO, without a solver, in an hour on two CPU cores.
# Its levels begin with one box, and have all of them from halfway on.
defaults:
  - boxoban_cpu
  - _self_
experiment_name: boxoban_cpu_ppo
agent:
  algorithm: ppo
  network: {width: 32}
  halting: {cap: 6}
  ppo:
    steps: 20_000_000
    envs: 64
    rollout: 16
    epochs: 1
    minibatches: 8
    learning_rate: 0.002
    anneal: true
    discount: 0.97
    trace_decay: 0.8
    clip: 0.2
    value_weight: 0.1
    starts: 4096
    new_starts_every: 100
    episode_steps: 60
    curriculum: 0.5
limits:
  max_seconds_per_task: 3400
