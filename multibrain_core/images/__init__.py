"""Images, as both sides see them: one long vector of voxels a person, taken a block at a time.

A vertex of a surface counts as a voxel. A volume's first axis varies fastest, as in its file.
"""
