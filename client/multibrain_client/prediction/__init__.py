"""Predictions and exports that a site makes for itself."""
