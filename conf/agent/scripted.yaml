name: scripted
script: null
