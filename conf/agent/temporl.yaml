name: temporl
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
learning_rate: 0.001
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
double: true
max_repeat: 10
skip: shared
action_features: 10
action_encoding: one_hot
