"""Which image files are whose."""
