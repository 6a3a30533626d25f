"""Protected release at a site: its share of the noise, and its people's accounts."""
