# @package _global_
# GPS with the settings of its release: its discounting, its VAE and its aid at test time.
defaults:
  - mazes_published
  - override /agent: gps
  - _self_
agent:
  update_every: 1
  learning_rate: 0.0001
  l2: 0.0001
  discounting: per_plan
  network: {dense: [512, 128, 32], position_codes: 128}
  exploration: {share: 0.015}
  target: {rate: 0.005, every: 10}
  validation: {greedy: false}
  play: {greedy: false, stop_at_revisit: true}
  vae: {recipe: published, batches: 260_000, batch_size: 32, learning_rate: 0.0001, l2: 0.001, kl_weight: 1.0}
  decoder: {temperature: 1.0, end_token: published, learning_rate: 0.00001, l2: 0.001}
  actor: {learning_rate: 0.0001, every: 4, target: {rate: 0.005, every: 100}}
  critic: {encoding: one_hot, position_codes: false}
  penalties: {length: 0.0, latent: 0.0}
