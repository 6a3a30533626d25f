"""A site's policy, the checks of the count rule, and the arithmetic of secure aggregation."""
