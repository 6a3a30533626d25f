"""Statistics from which a study's groups, columns, scales and basis are settled."""
