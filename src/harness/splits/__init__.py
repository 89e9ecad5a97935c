"""Splits by content: which starts an agent may train on, and which are held out."""
