"""Optimisers and textbook models, on plain arrays."""
