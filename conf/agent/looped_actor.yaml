name: looped_actor
device: auto
devices: null
checkpoint_seconds: 300.0
n_submissions: 1
wandb: null
wandb_project: playfield
algorithm: auto
arm: looped
network:
  width: 128
  heads: 4
  blocks: 2
  hidden: null
  dtype: float32
halting:
  cap: 16
  threshold: 0.001
  value_threshold: null
  latent_threshold: null
  compact: true
  chunk: null
play:
  greedy: true
  mask: null
  avoid_cycles: false
ppo:
  steps: 100000000
  envs: 1024
  rollout: 64
  epochs: 4
  minibatches: 64
  learning_rate: 0.0001
  anneal: false
  max_grad_norm: 1.0
  discount: 0.99
  trace_decay: 0.95
  clip: 0.3
  value_weight: 0.25
  entropy_weight: 0.01
  starts: 16384
  new_starts_every: 15
  episode_steps: null
  token_radius: 0
  readout: token
  mask: true
  shaping: discounted
  time_limit: bootstrap
  normalise: after_update
  std_floor: 0.1
  shuffle: examples
  reset_every: null
gciql:
  tokenizer: auto
  updates: 1000000
  batch_size: 1024
  learning_rate: 0.0003
  max_grad_norm: 1.0
  discount: 0.99
  expectile: 0.9
  alpha: 1.0
  target_rate: 0.005
  hidden: [512, 512, 512]
  goal_current: 0.2
  goal_later: 0.5
  standardise: false
  updates_per_call: 100
