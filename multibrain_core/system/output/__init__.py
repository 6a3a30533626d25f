"""Whose the files in a folder of output are."""
