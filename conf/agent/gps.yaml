name: gps
device: auto
devices: null
checkpoint_seconds: 300.0
n_submissions: 1
wandb: null
wandb_project: playfield
steps: 100000
steps_per_call: 4000
envs: 32
train_starts: 2000
valid_starts: 200
learning_starts: 1000
update_every: 16
batch_size: 128
replay_size: 50000
learning_rate: 0.003
anneal: true
l2: 0.0
clip_gradient: null
loss: mse
discount: 0.99
discounting: per_move
least_value: null
evaluate: online
network:
  inputs: planes
  channels: []
  dense: [128, 128]
  position_codes: 32
  position_base: 20.0
exploration:
  first: 1.0
  last: 0.1
  share: 0.1
target:
  rate: 0.05
  every: 16
validation:
  every: 20000
  greedy: true
  keep_best: true
play:
  greedy: true
  epsilon: 0.05
  stop_at_revisit: false
slots: 10
vae:
  recipe: corrected
  latent: 16
  hidden: [16, 32]
  batches: 4000
  batch_size: 64
  learning_rate: 0.01
  l2: 0.0
  kl_weight: 0.1
  seed: null
  cache: true
decoder:
  start: pretrained
  file: null
  train: false
  learning_rate: 0.0001
  l2: 0.0
  sampling: gumbel
  temperature: 4.0
  end_token: corrected
  empty_reward: -20.0
actor:
  learning_rate: 0.001
  every: null
  target:
    rate: 0.05
    every: 16
  heads: 1
  head_sampling: 0.1
  head_temperature_first: 20.0
  head_temperature_last: 0.1
  head_temperature_steps: 30000
critic:
  encoding: one_hot
  softmax_temperature: 0.01
  position_codes: true
subsequences:
  moves: true
  prefixes: true
  suffixes: true
  stride: 1
penalties:
  length: 0.02
  length_bands: [[4, 10]]
  similarity: 0.0
  empty: 0.0
  latent: 0.01
