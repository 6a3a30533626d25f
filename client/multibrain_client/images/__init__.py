"""A site's images: read a block of voxels at a time, so that memory does not grow with them."""
