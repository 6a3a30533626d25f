"""The study file: its keys, how it is read, and the analyses and methods that it can name."""
