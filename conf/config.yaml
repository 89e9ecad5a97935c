# Every key is explained by `playfield list`. Groups come after _self_, so that they override it.
defaults:
  - _self_
  - agent: scripted
  - problem: boxoban
  - protocol: policy_search
  - controller: default
  - features: none
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

sandbox: true
sandbox_read_only: []
dry_run: false
first_obs_in_prompt: false
seed: 0
output_root: experiments
experiment_name: dev
parallel_workers: 1
n_attempts_per_task: 1

problem:
  tasks: []
  data: null
  lifecycle: multi_instance
  info_mode: informative
  suite: default
  seed: null

limits:
  max_turns_per_task: 350
  max_consecutive_no_tool_turns: 15
  max_tool_calls: null
  max_seconds_per_task: null
  max_tokens: null
  max_cost_usd: null
  max_sweep_cost_usd: null
  max_actions_per_task: null
  max_actions_per_episode: null
  experiment_deadline_unix: null
  agent_memory_mb: 8192
  agent_max_processes: 512
  agent_max_file_mb: 16384

# Playfield makes its own run folders. Hydra keeps only a sweep's bookkeeping.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${output_root}/.sweeps/${now:%Y-%m-%d_%H-%M-%S}
    subdir: ""
  job:
    name: playfield
    chdir: false
