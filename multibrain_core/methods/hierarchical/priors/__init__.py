"""What the sources say about a target site before its people are seen."""
