"""From a site's files to its records. docs/site-files.md states the rules."""

from multibrain_client.reading.sites import (
    read_frame,
    read_site,
    read_split,
    site_files,
    site_images,
)

__all__ = ["read_frame", "read_site", "read_split", "site_files", "site_images"]
