name: alan
model: claude-sonnet-4-6
effort: null
base_url: null
api_key_variable: null
vision: false
price:
  input: null
  output: null
  cache_read: null
  cache_write: null
max_outage_seconds: 1800.0
stall_seconds: 600.0
program: null
api: auto
context_window: null
