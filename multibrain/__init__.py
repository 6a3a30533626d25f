"""Bayesian models across brain imaging sites, with no subject's data leaving its site."""
