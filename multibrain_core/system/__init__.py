"""Files, locks, processes and threads: what knows nothing of brains."""
