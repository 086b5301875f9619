"""Several daemons on one database: one leads, and the others follow its log."""
