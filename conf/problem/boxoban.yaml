name: boxoban
max_steps: 120
published_order: false
