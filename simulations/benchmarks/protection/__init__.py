"""What the noise of protected release costs, and whether results stay honest under it."""
