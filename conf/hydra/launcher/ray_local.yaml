# A Ray cluster of the sweep's own, on this machine and on 127.0.0.1 only.
defaults:
  - ray

ray:
  init:
    address: local
    include_dashboard: false
    _node_ip_address: 127.0.0.1
    num_cpus: null  # All there are.
  remote:  # What each job takes.
    num_cpus: 1
    num_gpus: 0
    max_calls: 1  # A fresh process for each, so that none inherits another's memory.
