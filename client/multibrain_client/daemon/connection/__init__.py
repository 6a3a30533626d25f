"""The daemon's connection to the coordinator."""
