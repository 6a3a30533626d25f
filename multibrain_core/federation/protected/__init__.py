"""The coordinator's side of protected release: from noisy totals to what a fit needs."""
