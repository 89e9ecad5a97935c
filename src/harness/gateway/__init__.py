"""The way from a sandbox to a model: metered, to one provider, and without the key."""
