"""Every message between the coordinator and a site."""
