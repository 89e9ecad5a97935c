"""The client that is copied into each workspace, as part of its `framework` package."""
