"""A site as a daemon that dials the coordinator, and listens on no port."""
