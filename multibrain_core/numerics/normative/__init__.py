"""A normative model on plain arrays: its curves, their fit, and a scanner's calibration."""
