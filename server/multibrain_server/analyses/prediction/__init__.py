"""Fit each method, validate it at held-out sites, and give a verdict."""
