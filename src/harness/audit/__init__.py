"""Whether a score can be believed: contamination, conduct and lineage."""
