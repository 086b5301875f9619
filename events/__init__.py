"""What can be said about a cluster, and how it is written down."""
