"""Plays episodes: the trusted side owns the loop, the rules and the record."""
