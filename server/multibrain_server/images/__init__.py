"""The coordinator's part in a study of voxels. It holds one block at a time, as the sites do."""
