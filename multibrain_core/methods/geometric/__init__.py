"""Methods that adapt through the distances among a target site's own people."""
