name: rush_hour
max_steps: 150
min_moves: 1
max_moves: 15
equal_shares: false
shaping: false
published_order: false
