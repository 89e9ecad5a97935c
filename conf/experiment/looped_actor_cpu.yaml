# @package _global_
# A small looped actor on generated Rush Hour, for one or two CPU cores.
defaults:
  - override /agent: looped_actor
  - override /problem: rush_hour
experiment_name: looped_actor_cpu
problem:
  tasks: [generated]
  min_moves: 2
  max_moves: 5
  equal_shares: true
agent:
  device: cpu
  network: {width: 32, heads: 2, blocks: 1, hidden: 64}
  halting: {cap: 6, threshold: 0.01}
  ppo:
    steps: 200_000
    envs: 64
    rollout: 16
    epochs: 1
    minibatches: 8
    learning_rate: 0.003
    anneal: true
    discount: 0.95
    trace_decay: 0.8
    clip: 0.2
    value_weight: 0.05
    starts: 8192
    new_starts_every: null
    episode_steps: 50
controller:
  n_episodes: 500
