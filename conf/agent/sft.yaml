name: sft
model: null
revision: null
scratch:
  width: 128
  layers: 4
  heads: 4
  hidden: 256
lora:
  rank: null
  alpha: 32.0
sft:
  updates: null
  optimiser: adamw
  learning_rate: 0.00001
  warmup: 30
  decay: 0.5
  weight_decay: 0.01
  max_gradient_norm: 1.0
  hard_share: 0.4
  validations: 4
  batch: 32
  perturbed_share: 0.35
generation:
  engine: transformers
  batch: 256
  max_new_tokens: 400
  temperature: 0.0
  memory_share: 0.3
  context: 8192
precision: auto
micro_batch: 16
gradient_checkpointing: false
max_threads: 8
validation_boards: 256
device: auto
devices: null
checkpoint_seconds: 300.0
n_submissions: 1
wandb: null
wandb_project: playfield
