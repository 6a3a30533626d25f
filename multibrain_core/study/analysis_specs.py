"""The closed list of analyses."""

ANALYSIS_NAMES = [
    "prediction",
]
