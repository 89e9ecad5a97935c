# @package _global_
# boxoban_cpu with a wide network and large batches, in half an hour on one GPU. The solver labels on every CPU core.
defaults:
  - boxoban_cpu
  - _self_
experiment_name: boxoban_gpu
agent:
  device: gpu
  network: {width: 256, dtype: bfloat16}
  halting: {cap: 48}
  imitation:
    updates: 200_000
    batch_size: 256
    learning_rate: 0.002
    starts: 8192
controller:
  gpu: true
  seconds_to_load: 300.0
limits:
  max_seconds_per_task: 1800
  agent_memory_mb: 32768
