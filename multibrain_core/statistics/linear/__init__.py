"""Totals for a linear model of every feature on the study's design."""
