"""Confines agents and controllers, and caps what they use."""
