"""The built-in agents, one package each."""
