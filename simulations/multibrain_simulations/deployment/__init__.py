"""A real deployment on one machine: the service and the daemons as processes on loopback."""
