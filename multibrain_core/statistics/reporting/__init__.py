"""Statistics for a report's tables: who took part, and how well they were predicted."""
