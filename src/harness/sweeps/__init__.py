"""Many runs from one command: planned at once, then carried out here or by one of Hydra's launchers."""
