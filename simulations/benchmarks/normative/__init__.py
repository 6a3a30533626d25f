"""Normative models: their calibration, PCNtoolkit beside them, and what protection costs."""
