name: ogbench
max_steps: null
play_episodes: null
play_source: auto
