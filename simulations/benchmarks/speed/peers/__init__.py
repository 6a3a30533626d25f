"""What a researcher would write if the rows could be pooled. Each imports only what it uses."""
