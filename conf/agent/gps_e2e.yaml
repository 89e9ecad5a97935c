# GPS whose decoder goes on learning from the actor's loss.
defaults:
  - gps
  - _self_
decoder:
  train: true
