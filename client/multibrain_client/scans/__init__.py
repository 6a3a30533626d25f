"""A site's image files: checked once, cached, and read a block of voxels at a time."""
