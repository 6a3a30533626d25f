"""A prediction's models, taken back to the brain."""
