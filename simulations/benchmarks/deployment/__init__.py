"""Deployed studies: what a round costs, and what killed processes and full disks do."""
