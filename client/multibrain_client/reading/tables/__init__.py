"""From a site's tables to one row a scan."""
