# A Ray cluster that is running. Every node needs Playfield, the key, and output_root at the same path.
defaults:
  - ray

ray:
  init:
    address: auto
  remote:  # What each job takes.
    num_cpus: 2
    num_gpus: 0
    max_calls: 1  # A fresh process for each, so that none inherits another's memory.
