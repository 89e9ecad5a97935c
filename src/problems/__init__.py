"""The built-in problems, one package each."""
