# @package _global_
# Rush Hour as in Rusch et al. (arXiv:2609.37432). It needs a GPU and `playfield data fetch rush_hour`. For the whole table:
#   playfield run -m experiment=looped_actor_rush_hour agent.arm=looped,iso_flops,iso_param seed=1,2,3
defaults:
  - override /agent: looped_actor
  - override /problem: rush_hour
experiment_name: looped_actor_rush_hour
seed: 1
problem:
  tasks: [easy_test]
  published_order: true
agent:
  device: gpu
  play: {greedy: true, mask: false}
  ppo:
    steps: 99_287_040 # 1,515 rollouts: the last checkpoint of the published 100 million steps.
    starts: 65536
    mask: false
    shaping: undiscounted
    time_limit: drop
    normalise: before_update
    std_floor: 1.0e-6
    shuffle: time
    reset_every: 15
controller:
  n_episodes: 2000
  n_valid_episodes: 2000
  seconds_per_episode: 120.0
  seconds_to_load: 300.0
limits:
  agent_memory_mb: 32768
