"""Runs an experiment: its tasks, their agents and their scores."""
