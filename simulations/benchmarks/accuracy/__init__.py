"""How well the methods predict."""
