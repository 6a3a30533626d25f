"""The coordinator as a service that sites dial into."""
