defaults:
  - gps
