"""Statistics that weight each person by a model which the coordinator sends."""
