# @package _global_
# The network of looped_actor_cpu on deeper puzzles, to compare the arms:
#   playfield run -m experiment=looped_actor_cpu_arms agent.arm=looped,iso_flops,iso_param seed=1,2,3
defaults:
  - looped_actor_cpu
  - _self_
experiment_name: looped_actor_cpu_arms
problem:
  min_moves: 6
  max_moves: 10
agent:
  ppo:
    steps: 150_000
    starts: 2048
controller:
  n_episodes: 300
  n_valid_episodes: 20
