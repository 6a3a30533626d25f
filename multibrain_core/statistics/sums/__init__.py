"""Statistics that no fitted model weights: means, cross-products and cell means."""
