# One Slurm array. A job that is preempted or out of time is queued again, and resumes its run.
defaults:
  - submitit_slurm

timeout_min: 240
max_num_timeout: 10
cpus_per_task: 4
mem_gb: 16
array_parallelism: 64
