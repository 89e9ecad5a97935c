name: cwm
vary_starts: true
stop_when_solved: null
n_unique_observations_in_initial_collection: 1
max_actions_per_initial_collection: 1000
max_seconds_per_initial_collection: 30.0
max_actions_per_RunController: 2500
one_command_per_tool_call: true
execution:
  max_seconds_per_call: 5.0
  max_memory_mb: 2048
  max_seconds_per_RunController: 90.0
  max_seconds_per_UpdateCodeWorldModel: 90.0
  max_seconds_per_UpdateCodeWorldModel_per_1000_steps: 30.0
feedback:
  max_error_chars: 1000
  max_counterexamples: 5
  max_diff_items: 6
  max_diff_regions: 4
threshold_max_state_obs_size_ratio: 0.5
max_state_bytes_always_allowed: 256
workspace_helpers_enabled: true
planner:
  enabled: false
  algorithm: bfs
  max_seconds_per_planner_call: 30.0
  max_cwm_calls_per_planner_call: 10000
  max_nodes_per_planner_call: 10000
  max_depth_per_planner_call: 100
