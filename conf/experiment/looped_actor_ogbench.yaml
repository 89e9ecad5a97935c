# @package _global_
# OGBench as in Rusch et al. (arXiv:2609.37432). It needs a GPU and `playfield data fetch ogbench`. For the whole table:
#   playfield run -m experiment=looped_actor_ogbench agent.arm=looped,iso_flops,iso_param seed=0,1,2,3,4
# The network, the halting rule and the settings of GCIQL are the defaults.
defaults:
  - override /agent: looped_actor
  - override /problem: ogbench

experiment_name: looped_actor_ogbench
problem:
  tasks: [cube_double, cube_triple, puzzle_3x3, scene]
  play_source: file
agent:
  device: gpu
  play: {greedy: true}
controller:
  n_episodes: 250
  n_valid_episodes: 5
  final: last
  seconds_per_episode: 300.0
  seconds_to_load: 300.0
limits:
  agent_memory_mb: 32768
