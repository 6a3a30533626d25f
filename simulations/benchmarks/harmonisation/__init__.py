"""Harmonisation on public data, and its speed on images."""
