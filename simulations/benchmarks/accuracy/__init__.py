"""How well the methods predict on public data."""
