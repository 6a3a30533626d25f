"""Signed values drawn on the brain, and their peaks, for any analysis and for either side.

`pictures` and `peaks` are the ways in. Matplotlib is imported only when something is drawn.
"""
