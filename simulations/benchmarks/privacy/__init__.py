"""What a coordinator can learn about people from all that it receives."""
