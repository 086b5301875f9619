"""TLS with no set-up: the cluster's own authority, and the port that serves under it."""
