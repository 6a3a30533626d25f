"""A site's data in each stage of a study's preparation."""
