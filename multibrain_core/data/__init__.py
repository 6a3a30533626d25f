"""A site's people as numbers, and the maps from their columns to the predictors."""
