# @package _global_
# boxoban_cpu cut to two minutes, with the same updates for every arm:
#   playfield run -m experiment=boxoban_cpu_arms agent.arm=looped,iso_flops,iso_param seed=1,2,3
defaults:
  - boxoban_cpu
  - _self_
experiment_name: boxoban_cpu_arms
agent:
  network: {width: 48}
  halting: {cap: 16}
  imitation: {updates: 3000}
limits:
  max_seconds_per_task: null
