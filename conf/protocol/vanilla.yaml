name: vanilla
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
feedback:
  max_error_chars: 1000
