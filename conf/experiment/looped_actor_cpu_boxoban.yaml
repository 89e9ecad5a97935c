# @package _global_
# A small looped actor on generated Sokoban of 7 by 7 cells and one to three boxes, for one or two CPU cores.
defaults:
  - override /agent: looped_actor
  - override /problem: boxoban
experiment_name: looped_actor_cpu_boxoban
problem:
  tasks: [small]
agent:
  device: cpu
  network: {width: 32, heads: 2, blocks: 1, hidden: 64}
  halting: {cap: 4, threshold: 0.01}
  play: {greedy: false}
  ppo:
    steps: 600_000
    envs: 64
    rollout: 16
    epochs: 1
    minibatches: 8
    learning_rate: 0.003
    anneal: true
    discount: 0.95
    trace_decay: 0.8
    clip: 0.2
    value_weight: 0.25
    entropy_weight: 0.02
    starts: 8192
    new_starts_every: null
    episode_steps: 30
    token_radius: 2
    readout: agent
    std_floor: 0.5
controller:
  n_episodes: 500
