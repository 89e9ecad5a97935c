# @package _global_
# boxoban_cpu with a wider network, in an hour on two CPU cores.
defaults:
  - boxoban_cpu
  - _self_
experiment_name: boxoban_cpu_hour
agent:
  network: {width: 96}
  halting: {cap: 48}
  imitation:
    updates: 300_000
    batch_size: 12
    muon_learning_rate: 0.006
    learning_rate: 0.002
limits:
  max_seconds_per_task: 3400
