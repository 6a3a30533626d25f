"""The maps of any analysis of images, and their pictures."""
