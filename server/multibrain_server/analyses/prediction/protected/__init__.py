"""Prediction's scores and effects under protected release, with the noise in their intervals."""
