"""Everything that a site can compute for release. `catalogue` is the closed list."""
