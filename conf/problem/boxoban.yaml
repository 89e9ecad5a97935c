name: boxoban
max_steps: 120
