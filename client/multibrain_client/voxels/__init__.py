"""What a site computes from its voxels for itself."""
