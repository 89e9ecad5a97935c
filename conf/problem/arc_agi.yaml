name: arc_agi
max_steps: 2500
max_frames: 1
