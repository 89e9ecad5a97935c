name: scripted
script: null
vision: false
