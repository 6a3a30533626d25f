"""A linear model of many features on one design, from totals of cross-products."""
