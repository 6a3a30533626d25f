"""Methods that weight the sources toward a target site."""
