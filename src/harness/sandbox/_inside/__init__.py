"""The only Playfield code that runs inside a sandbox. It imports nothing else of Playfield."""
