"""A site's records, and the study's columns made from them."""
