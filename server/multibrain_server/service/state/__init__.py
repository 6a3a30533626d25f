"""The files through which the coordinator's commands and its service meet."""
