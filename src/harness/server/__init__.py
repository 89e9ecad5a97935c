"""The HTTP API that agents talk to."""
