"""Who takes part in a study, and how a coroutine asks them for totals."""
