"""A study's preparation: its people, groups, columns, scales and basis."""
